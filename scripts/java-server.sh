# Runs a Java server from Maven Central in the background. `kafka` and `zookeeper` source this.
#
# They set `name`, `version`, `port`, `dir` and `artifacts`, define `launch` and `ready`, and call
# `main`. Jars are fetched once into the user's cache folder.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/tailrace"
jars="$cache/jars/$name-$version"
dir="${dir:-$cache/servers/$name-$port}"
start_seconds=180
stop_seconds=30

fail() {
    echo "scripts/$name: $*" >&2
    exit 1
}

pom() {
    echo "<project><modelVersion>4.0.0</modelVersion><groupId>tailrace</groupId>"
    echo "<artifactId>$name</artifactId><version>1</version><dependencies>"
    for coordinates in "${artifacts[@]}"; do
        IFS=: read -r group artifact release <<<"$coordinates"
        echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId>"
        echo "<version>$release</version></dependency>"
    done
    echo "</dependencies></project>"
}

fetch() (
    mkdir -p "$cache/jars"
    exec 8>"$jars.lock"
    flock 8
    [ -d "$jars" ] && return
    command -v mvn >/dev/null || fail "needs Maven (mvn) to fetch $name $version"
    echo "Fetching $name $version from Maven Central" >&2
    rm -rf "$jars.partial"
    mkdir "$jars.partial"
    pom >"$jars.partial/pom.xml"
    mvn --batch-mode --quiet --file "$jars.partial/pom.xml" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$jars.partial" >&2 ||
        fail "Maven could not fetch $name $version"
    # slf4j-simple does the logging, and a second binding would compete with it.
    rm -f "$jars.partial"/{logback-*,log4j-slf4j*}.jar
    mv "$jars.partial" "$jars"
)

# A process id can be reused, so the process must also name this server's folder.
running() {
    [ -f "$dir/pid" ] && grep -qszxF -- "-Dserver.dir=$dir" "/proc/$(cat "$dir/pid")/cmdline"
}

listening() {
    (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null
}

# Starts Java in a session of its own, holding neither the caller's pipes nor the lock.
detach() {
    rm -f "$dir/pid"
    (cd "$dir" && setsid --fork bash -c 'echo $$ >pid; exec "$@"' - \
        java "-Dserver.dir=$dir" -cp "$jars/*" "$@" </dev/null >server.log 2>&1 9>&-)
    for _ in $(seq 100); do
        running && return
        sleep 0.05
    done
}

start() {
    if ! running; then
        command -v java >/dev/null || fail "needs Java 17 or later"
        ! listening || fail "another program is listening on port $port"
        fetch
        launch
    fi
    local deadline=$((SECONDS + start_seconds))
    until ready; do
        if ! running || ((SECONDS > deadline)); then
            tail -n 20 "$dir/server.log" >&2
            fail "did not start; its log is $dir/server.log"
        fi
        sleep 0.2
    done
    echo "127.0.0.1:$port"
}

stop() {
    running || return 0
    local pid deadline=$((SECONDS + stop_seconds))
    pid=$(cat "$dir/pid")
    kill "$pid"
    while running || listening; do
        ((SECONDS < deadline)) || kill -9 "$pid" 2>/dev/null || break
        sleep 0.1
    done
    rm -f "$dir/pid"
}

main() {
    case "${1:-}" in
    start | stop) ;;
    status)
        running && ready || fail "is not running"
        echo "127.0.0.1:$port"
        return
        ;;
    *) fail "usage: scripts/$name start|stop|status" ;;
    esac
    mkdir -p "$dir"
    dir=$(realpath "$dir")
    exec 9>"$dir/lock"
    flock 9
    "$1"
}
