import java.util.List;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.catalog.Column;

/**
 * Runs a Flink SQL job in one process: Peer SCRIPT KEY_COLUMNS [NAME=VALUE...].
 *
 * <p>The script ends with a SELECT, whose rows go to Kafka, as upserts if there are key columns.
 * A name that starts with "result." is an option of that sink, and any other is Flink's.
 */
public final class Peer {
  private static final String RESULT = "result.";

  public static void main(String[] args) throws Exception {
    List<String> key = args[1].isEmpty() ? List.of() : List.of(args[1].split(","));
    TableDescriptor.Builder sink =
        TableDescriptor.forConnector(key.isEmpty() ? "kafka" : "upsert-kafka");
    Configuration settings = new Configuration();
    for (String pair : List.of(args).subList(2, args.length)) {
      String[] parts = pair.split("=", 2);
      if (pair.startsWith(RESULT)) {
        sink.option(parts[0].substring(RESULT.length()), parts[1]);
      } else {
        settings.setString(parts[0], parts[1]);
      }
    }
    TableEnvironment flink =
        TableEnvironment.create(
            EnvironmentSettings.newInstance().inStreamingMode().withConfiguration(settings).build());
    String[] statements = args[0].strip().split(";");
    for (String definition : List.of(statements).subList(0, statements.length - 1)) {
      flink.executeSql(definition);
    }
    Table result = flink.sqlQuery(statements[statements.length - 1]);
    Schema.Builder schema = Schema.newBuilder();
    for (Column column : result.getResolvedSchema().getColumns()) {
      boolean inKey = key.contains(column.getName());
      schema.column(column.getName(), inKey ? column.getDataType().notNull() : column.getDataType());
    }
    if (!key.isEmpty()) {
      schema.primaryKey(key);
    }
    result.executeInsert(sink.schema(schema.build()).build()).await();
  }
}
