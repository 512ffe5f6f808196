import io.vertx.core.Vertx;
import io.vertx.core.buffer.Buffer;
import io.vertx.core.http.HttpClientOptions;
import io.vertx.core.http.HttpClientRequest;
import io.vertx.core.http.HttpMethod;
import io.vertx.core.http.HttpVersion;
import io.vertx.core.parsetools.RecordParser;
import java.net.URI;

/**
 * Streams rows as ksqlDB's Java client does, which is not on Maven Central: through Vert.x, each in
 * an HTTP/2 DATA frame of its own that ignores flow control.
 *
 * <p>It takes the URL, the stream, the number of rows, and how many may await their acknowledgement.
 * It prints the seconds from the first row to the last acknowledgement.
 */
public class Peer {
  private static final int BURST = 200;

  private final Vertx vertx = Vertx.vertx();
  private final int rows;
  private final int window;
  private HttpClientRequest request;
  private int sent;
  private int acknowledged;
  private long began;

  private Peer(int rows, int window) {
    this.rows = rows;
    this.window = window;
  }

  public static void main(String[] arguments) {
    new Peer(Integer.parseInt(arguments[2]), Integer.parseInt(arguments[3]))
        .start(URI.create(arguments[0]), arguments[1]);
  }

  private void start(URI url, String stream) {
    var options = new HttpClientOptions().setProtocolVersion(HttpVersion.HTTP_2);
    vertx
        .createHttpClient(options.setHttp2ClearTextUpgrade(false))
        .request(HttpMethod.POST, url.getPort(), url.getHost(), "/inserts-stream")
        .onFailure(this::fail)
        .onSuccess(opened -> open(opened, stream));
  }

  private void open(HttpClientRequest opened, String stream) {
    request = opened;
    request
        .response()
        .onFailure(this::fail)
        .onSuccess(
            response -> {
              RecordParser.newDelimited("\n", response)
                  .exceptionHandler(this::fail)
                  .handler(this::acknowledge);
              began = System.nanoTime();
              send();
            });
    request.sendHead().onSuccess(head -> frame("{\"target\":\"" + stream + "\"}"));
  }

  private void send() {
    for (int left = BURST; left > 0 && mayContinue(); left--, sent++) {
      frame("{\"ID\":" + sent + ",\"NAME\":\"user " + sent + "\",\"AMOUNT\":" + sent % 997 + ".5}");
    }
    if (mayContinue()) {
      vertx.runOnContext(next -> send());
    }
  }

  private boolean mayContinue() {
    return sent < rows && sent - acknowledged < window;
  }

  private void frame(String line) {
    request.writeCustomFrame(0, 0, Buffer.buffer(line + "\n"));
  }

  private void acknowledge(Buffer line) {
    if (!line.toString().equals("{\"status\":\"ok\",\"seq\":" + acknowledged + "}")) {
      fail(new IllegalStateException(line.toString()));
    }
    boolean wasWaiting = !mayContinue();
    if (++acknowledged == rows) {
      System.out.println((System.nanoTime() - began) / 1e9);
      System.exit(0);
    }
    if (wasWaiting) {
      send();
    }
  }

  private void fail(Throwable error) {
    System.err.println("after " + acknowledged + " of " + sent + " rows: " + error);
    System.exit(1);
  }
}
