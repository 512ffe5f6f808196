"""What the SQL guard lets through. Whatever a later chDB adds stays out until it is listed."""

import glob
import re
from pathlib import Path

from tailrace.config import Config
from tailrace.warehouse.failures import ClickHouseError, failure

# No user name, no pattern and nothing that two parsers of URLs could read differently.
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-f:]+\])(?::(\d+))?", re.ASCII)
_URL = re.compile(rf"(https?)://({_ADDRESS.pattern})(?:[/?][^\s{{}}|\\]*)?", re.ASCII)
_OBJECTS = re.compile(r"(https?://[^/?]+/)((?:(?!::)[^|\\\n])+)")


def denied(what: str, hint: str | None = None) -> ClickHouseError:
    return failure("ACCESS_DENIED", f"the SQL guard does not allow {what}", hint=hint)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MERGE_TREES = _words("""
    MergeTree ReplacingMergeTree SummingMergeTree AggregatingMergeTree CoalescingMergeTree
    CollapsingMergeTree VersionedCollapsingMergeTree
""")
KAFKA_ENGINES = _words("HaKafka Kafka")
UNIQUE_ENGINE = "HaUniqueMergeTree"
DISTRIBUTED_ENGINE = "Distributed"
HA_ENGINES = {prefix + name: name for prefix in ("Ha", "Replicated") for name in MERGE_TREES}
"""From each spelling to the engine that chDB runs."""
ENGINES = (
    _words("Memory Null Log TinyLog StripeLog Set Join Merge Dictionary GenerateRandom")
    | MERGE_TREES
    | KAFKA_ENGINES
    | {UNIQUE_ENGINE, DISTRIBUTED_ENGINE, *HA_ENGINES}
)

TABLE_FUNCTIONS_OF_NO_SOURCE = _words("""
    numbers numbers_mt zeros zeros_mt primes generateseries generate_series view viewexplain
    values sqlstandardvalues format generaterandom null input
""")
"""They read nothing but what their arguments hold, so they need no right."""
TABLE_FUNCTIONS = TABLE_FUNCTIONS_OF_NO_SOURCE | _words("dictionary merge file url s3 postgresql")
"""In lower case. `guard.sources` looks at the arguments of those that take names, SQL or paths."""

FUNCTION_CATEGORIES = _words("""
    AggregateFunctions Arithmetic Arrays Bit Bitmap Comparison Conditional DatesandTimes Dictionary
    Distance Encoding Encryption Financial Geo GeoPolygon Hash IPAddress JSON Logical Map
    Mathematical Null NumericIndexedVector QBit RandomNumber Rounding String StringReplacement
    StringSearch StringSplitting TimeSeries TimeWindow Tuple TypeConversion ULID URL UUID
""")
"""Those of `system.functions` whose members only compute, without their spaces."""
FUNCTIONS = _words("""
    MACNumToString MACStringToNum MACStringToOUI _CAST bar blockNumber blockSerializedSize blockSize
    buildId byteSize caseWithExpression colorOKLABToSRGB colorOKLCHToSRGB colorSRGBToOKLAB
    colorSRGBToOKLCH connectionId countDigits currentDatabase currentQueryID currentSchemas
    currentUser defaultValueOfArgumentType defaultValueOfTypeName digits displayName
    dumpColumnStructure errorCodeToName evalMLMethod finalizeAggregation flipCoordinates
    formatQuery formatQueryOrNull formatQuerySingleLine formatQuerySingleLineOrNull FQDN
    formatReadableDecimalSize formatReadableQuantity formatReadableSize formatReadableTimeDelta
    generateRandomStructure getSetting getSettingOrDefault getSizeOfEnumType getSubcolumn
    globalVariable hostName identity ignore indexHint initialQueryID initialQueryStartTime
    initializeAggregation isConstant isDecimalOverflow joinGet joinGetOrNull lowCardinalityIndices
    lowCardinalityKeys materialize minSampleSizeContinuous minSampleSizeConversion neighbor nested
    normalizeQuery normalizeQueryKeepNames normalizedQueryHash normalizedQueryHashKeepNames
    parseISO8601Duration parseReadableSize parseReadableSizeOrNull parseReadableSizeOrZero
    parseTimeDelta partitionId queryID revision rowNumberInAllBlocks rowNumberInBlock
    runningAccumulate runningConcurrency runningDifference runningDifferenceStartingWithFirstValue
    serverUUID shardCount shardNum sleep sleepEachRow stochasticLinearRegression
    stochasticLogisticRegression structureToCapnProtoSchema structureToProtobufSchema throwIf
    toColumnTypeName toTypeName transform uptime variantElement variantType version visibleWidth
""")
"""The harmless members of the other categories."""
SYNTAX_FUNCTIONS = _words("lambda exists grouping untuple")
"""The analyzer's own, which `system.functions` may not list."""

SYSTEM_TABLES = _words("""
    one numbers numbers_mt zeros zeros_mt primes functions settings settings_changes
    merge_tree_settings formats table_engines table_functions database_engines data_type_families
    aggregate_function_combinators codecs collations time_zones keywords contributors metrics events
""")
"""Read as they are. Those in `system_tables.OVERLAYS` are read with our own objects left out."""

ALTER_COMMANDS = _words("""
    ADD_COLUMN DROP_COLUMN MODIFY_COLUMN COMMENT_COLUMN RENAME_COLUMN MATERIALIZE_COLUMN
    MODIFY_ORDER_BY MODIFY_SAMPLE_BY REMOVE_SAMPLE_BY MODIFY_TTL MATERIALIZE_TTL REMOVE_TTL
    MODIFY_SETTING RESET_SETTING MODIFY_QUERY MODIFY_REFRESH MODIFY_COMMENT MODIFY_DATABASE_COMMENT
    ADD_INDEX DROP_INDEX MATERIALIZE_INDEX ADD_CONSTRAINT DROP_CONSTRAINT
    ADD_PROJECTION DROP_PROJECTION MATERIALIZE_PROJECTION
    ADD_STATISTICS DROP_STATISTICS MODIFY_STATISTICS MATERIALIZE_STATISTICS
    DROP_PARTITION DROP_DETACHED_PARTITION ATTACH_PARTITION REPLACE_PARTITION MOVE_PARTITION
    DELETE UPDATE APPLY_DELETED_MASK APPLY_PATCHES
""")

SYSTEM_COMMANDS = _words("""
    FLUSH_LOGS FLUSH_ASYNC_INSERT_QUEUE RELOAD_DICTIONARY RELOAD_DICTIONARIES CLEAR_MARK_CACHE
    CLEAR_UNCOMPRESSED_CACHE CLEAR_QUERY_CACHE CLEAR_QUERY_CONDITION_CACHE
""")
SYSTEM_TABLE_COMMANDS = _words("""
    STOP_MERGES START_MERGES STOP_TTL_MERGES START_TTL_MERGES SYNC_REPLICA RESTORE_REPLICA
    REFRESH_VIEW WAIT_VIEW START_VIEW STOP_VIEW CANCEL_VIEW
""")
"""Allowed only with a table's name, since they would reach staging tables too."""

INPUT_FORMAT_FAMILIES = (
    *_words("csv tsv tabseparated tskv raw json ndjson bson lineasstring customseparated regexp"),
    *_words("native rowbinary parquet arrow orc avro msgpack npy protobuf template form one"),
)
"""How their names start, in lower case. Values holds expressions, so only INSERT takes it."""

TEXT_SETTINGS = _words("""
    log_comment insert_deduplication_token query_cache_tag compatibility network_compression_method
    force_data_skipping_indexes force_data_skipping_indices ignore_data_skipping_indexes
    ignore_data_skipping_indices force_optimize_projection_name preferred_optimize_projection_name
    bool_true_representation bool_false_representation column_names_for_schema_inference
    format_csv_null_representation format_tsv_null_representation format_regexp
    format_json_object_each_row_column_for_object_name format_template_row_format
    format_template_resultset_format format_template_rows_between_delimiter
    format_custom_field_delimiter format_custom_row_before_delimiter
    format_custom_row_after_delimiter format_custom_row_between_delimiter
    format_custom_result_before_delimiter format_custom_result_after_delimiter
    input_format_orc_reader_time_zone_name output_format_orc_writer_time_zone_name
    output_format_pretty_grid_charset output_format_avro_codec
    output_format_avro_string_column_pattern output_format_sql_insert_table_name
""")
"""Settings that take free text may hold a path, an address or SQL, so each must be listed."""
TEXT_TABLE_SETTINGS = _words("""
    auto_statistics_types marks_compression_codec primary_key_compression_codec
    default_compression_codec columns_to_prewarm_mark_cache
""")

FIXED_SETTINGS = (
    *_words("dialect default_table_engine default_temporary_table_engine database_replicated_"),
    *_words("allow_introspection_functions allow_python_table_function allow_executable_tables"),
    *_words("format_display_secrets max_http_get_redirects input_format_values_ implicit_"),
    *_words("max_parser_ max_ast_ max_expanded_ast_ max_untracked_memory"),
    *_words("allow_experimental_analyzer enable_analyzer enable_global_with_statement"),
    *_words("enable_scopes_for_with_statement restore_replace_ cloud_mode"),
    *_words("run_query_in_background allow_ddl allow_server_credentials"),
    *_words("s3_allow_server_credentials s3_max_redirects"),
)
"""How the names start of the switches and numbers that the guard itself relies on."""

DICTIONARY_LAYOUTS = _words("""
    flat hashed sparse_hashed hashed_array range_hashed cache direct ip_trie polygon regexp_tree
""")
"""Each also with `complex_key_` in front."""


class AllowedLocations:
    """The folders and hosts that an operator has opened to SQL."""

    def __init__(self, config: Config) -> None:
        self._folders = [Path(folder).resolve() for folder in config.warehouse.allowed_folders]
        self._hosts = {host.lower() for host in config.warehouse.allowed_hosts}
        self._data = config.node.data_dir.resolve()

    def path(self, written: str) -> str:
        """The real, absolute form of a path that SQL may use."""
        hint = "an operator can list a folder in clickhouse.allow.folders"
        if not self._folders:
            raise denied(f"the file {written!r}", hint)
        path = str((self._folders[0] / written.replace("\0", "{")).resolve())
        if re.search(r"[{}\[\]]|::|\*\*", path):
            raise denied(f"the path {written!r}", "only * and ? may be used as patterns")
        for match in (path, *glob.glob(path, include_hidden=True)):
            real = Path(match).resolve()
            if real.is_relative_to(self._data) or not any(map(real.is_relative_to, self._folders)):
                raise denied(f"the file {written!r}", hint)
        return path

    def url(self, written: str) -> str:
        if not (match := _URL.fullmatch(written)):
            raise denied("this address", "write a plain http:// or https:// URL, with no pattern")
        self.address(match[2], {"http": "80", "https": "443"}[match[1]])
        return written

    def objects(self, written: str) -> str:
        """The URL of objects in S3, whose path may be a pattern."""
        if not (match := _OBJECTS.fullmatch(written)):
            raise denied("this address", "write it as https://host/bucket/path")
        self.url(match[1])
        return written

    def address(self, written: str, default_port: str) -> str:
        if not (match := _ADDRESS.fullmatch(written)):
            raise denied("this address", "write one host:port, with no pattern")
        host, port = match[1].lower(), match[2] or default_port
        if not self._hosts & {host, f"{host}:{port}"}:
            hint = "an operator can list it in clickhouse.allow.hosts"
            raise denied(f"connections to {host}:{port}", hint)
        return f"{host}:{port}"
