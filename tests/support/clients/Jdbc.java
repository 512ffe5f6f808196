import java.sql.*;
import java.util.*;

/** Uses ClickHouse's JDBC driver as a database browser does, and prints a line for each call. */
public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        String database = arguments[1];
        try (Connection connection = DriverManager.getConnection(arguments[0], "default", "")) {
            Statement statement = connection.createStatement();
            statement.execute("CREATE DATABASE " + database);
            statement.execute("CREATE TABLE " + database + ".trees (id UInt32, name String)"
                + " ENGINE = HaMergeTree ORDER BY id");
            PreparedStatement insert =
                connection.prepareStatement("INSERT INTO " + database + ".trees VALUES (?, ?)");
            for (String name : List.of("ash", "o'ak")) {
                insert.setInt(1, name.length());
                insert.setString(2, name);
                insert.addBatch();
            }
            insert.executeBatch();
            print(statement.executeQuery("SELECT * FROM " + database + ".trees ORDER BY id"), "name");
            DatabaseMetaData metadata = connection.getMetaData();
            print(metadata.getSchemas(null, database), "TABLE_SCHEM");
            print(metadata.getTables(null, database, "%", null), "TABLE_NAME");
            print(metadata.getColumns(null, database, "trees", "%"), "TYPE_NAME");
            print(metadata.getPrimaryKeys(null, database, "trees"), "COLUMN_NAME");
            print(metadata.getFunctions(null, null, "toYear"), "FUNCTION_NAME");
            System.out.println(metadata.getTypeInfo().next() && metadata.getTableTypes().next());
            metadata.getIndexInfo(null, database, "trees", false, true).close();
            metadata.getCatalogs().close();
        }
    }

    static void print(ResultSet rows, String column) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            values.add(rows.getString(column));
        }
        System.out.println(String.join(",", values));
    }
}
