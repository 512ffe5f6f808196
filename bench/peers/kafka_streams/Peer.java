import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/** The streaming workloads in Kafka Streams: Peer WORKLOAD BROKERS PREFIX THREADS COMMIT_MS. */
public final class Peer {
  private static final ObjectMapper JSON = new ObjectMapper();

  public record Event(long id, long ts, int user_id, String service, String region, int status,
      double latency, long size, String path) {}
  public record Large(int USER_ID, String SERVICE, long SIZE) {}
  public record Sum(long count, long total) {}
  public record Total(int WHO, long SINCE, long N, long TOTAL) {}
  public record Order(int user_id, int amount, String state, String region, String item, long placed) {}
  public record User(String name, String email, String region, long joined) {}
  public record Joined(int AMOUNT, String STATE, String NAME) {}

  public static void main(String[] args) {
    String prefix = args[2] + "-";
    StreamsBuilder builder = new StreamsBuilder();
    switch (args[0]) {
      case "filter" -> filter(builder, prefix);
      case "window" -> window(builder, prefix);
      case "fk-join" -> join(builder, prefix);
      default -> throw new IllegalArgumentException(args[0]);
    }
    Properties settings = new Properties();
    settings.put("application.id", prefix + "streams");
    settings.put("bootstrap.servers", args[1]);
    settings.put("num.stream.threads", args[3]);
    settings.put("state.dir", "state");
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("commit.interval.ms", args[4]);
    settings.put("statestore.cache.max.bytes", String.valueOf(256 << 20));
    // Source topics then serve as their tables' changelogs.
    settings.put("topology.optimization", "all");
    settings.put("producer.compression.type", "lz4");
    settings.put("producer.batch.size", String.valueOf(256 << 10));
    KafkaStreams streams = new KafkaStreams(builder.build(settings), settings);
    streams.start();
  }

  private static void filter(StreamsBuilder builder, String prefix) {
    builder.stream(prefix + "events", Consumed.with(Serdes.Long(), json(Event.class)))
        .filter((id, event) -> event.size() >= 50_000)
        .mapValues(event -> new Large(event.user_id(), event.service(), event.size()))
        .to(prefix + "out", Produced.with(Serdes.Long(), json(Large.class)));
  }

  private static void window(StreamsBuilder builder, String prefix) {
    builder.stream(prefix + "events", Consumed.with(Serdes.Long(), json(Event.class)))
        .map((id, event) -> KeyValue.pair(event.user_id(), event.size()))
        .groupByKey(Grouped.with(Serdes.Integer(), Serdes.Long()))
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
        .aggregate(
            () -> new Sum(0, 0),
            (user, size, sum) -> new Sum(sum.count() + 1, sum.total() + size),
            Materialized.with(Serdes.Integer(), json(Sum.class)))
        .toStream()
        .map((key, sum) -> KeyValue.pair(
            key.key(), new Total(key.key(), key.window().start(), sum.count(), sum.total())))
        .to(prefix + "out", Produced.with(Serdes.Integer(), json(Total.class)));
  }

  private static void join(StreamsBuilder builder, String prefix) {
    KTable<Integer, Order> orders =
        builder.table(prefix + "orders", Consumed.with(Serdes.Integer(), json(Order.class)));
    KTable<Integer, User> users =
        builder.table(prefix + "users", Consumed.with(Serdes.Integer(), json(User.class)));
    orders
        .join(users, (Order order) -> order.user_id(),
            (Order order, User user) -> new Joined(order.amount(), order.state(), user.name()))
        .toStream()
        .to(prefix + "out", Produced.with(Serdes.Integer(), json(Joined.class)));
  }

  private static <T> Serde<T> json(Class<T> type) {
    ObjectReader reader = JSON.readerFor(type);
    ObjectWriter writer = JSON.writerFor(type);
    return Serdes.serdeFrom(
        (topic, value) -> {
          try {
            return value == null ? null : writer.writeValueAsBytes(value);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        },
        (topic, data) -> {
          try {
            return data == null ? null : reader.readValue(data);
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        });
  }
}
