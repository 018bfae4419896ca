# No C compiler may be needed for any of this.
export CC := "false"
export CXX := "false"

# List the recipes.
default:
    @just --list

# Run every test that needs only Rust.
test:
    cargo test --workspace

# Run the scenarios on real Kafka (needs Java 17, Maven, kcat, OpenSSL, MIT Kerberos and faketime). VERSION is 4.4.0, 3.9.1, 2.8.2 or 2.1.1.
test-kafka VERSION="4.4.0" *FILTER:
    #!/usr/bin/env bash
    set -euo pipefail
    export KAFKA_VERSION={{ VERSION }} NO_PROXY="127.0.0.1,localhost,${NO_PROXY:-${no_proxy:-}}"
    tests() { cargo test --workspace --tests --no-fail-fast "$@" --ignored {{ FILTER }}; }
    # A test that needs a certain release says so in its name, as in `kafka_since_2_4`.
    IFS=. read -r major minor _ <<<"$KAFKA_VERSION"
    names=$(tests -q -- --list)
    skips=()
    while read -r name _; do
        if [[ $name =~ kafka_since_([0-9]+)_([0-9]+):$ ]] && ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] > major * 100 + minor)); then
            echo "LEFT OUT: ${name%:}"
            skips+=("--skip=${name%:}")
        fi
    done <<<"$names"
    log=$(mktemp)
    trap 'rm -f "$log"' EXIT
    status=0
    tests -- "${skips[@]}" | tee "$log" || status=$?
    awk -v left=${#skips[@]} '/^test result:/ { passed += $4; failed += $6 }
        END { printf "Kafka {{ VERSION }}: %d passed, %d failed, %d left out as needing a later release\n", passed, failed, left }' "$log"
    exit $status

# Run the part of those that CI does: the quicker kinds, and one run in which a broker and a member are killed.
test-kafka-core:
    just test-kafka 4.4.0 producing:: consuming:: groups:: rebalances:: stores:: streams:: java:: transactions:: sharing:: admin_cluster:: versions:: plugins:: leaving:: testkit:: kcat:: tls:: certificates:: tokens:: grants:: logins:: settings:: kerberos:: real::records_pass --skip chaos::

# Run rdkafka's own tests on the drop-in and a real broker (needs Java 17 and Maven), and check that its examples compile. FILE is one file of its tests, such as `admin`, and FILTER part of a test's name.
test-rdkafka FILE="" *FILTER:
    .ci/rdkafka/run test "{{ FILE }}" {{ FILTER }}

# Only compile what `test-rdkafka FILE` runs.
build-rdkafka-tests FILE="":
    .ci/rdkafka/run build "{{ FILE }}"

# Build published crates that depend on rdkafka through the patch, and run their tests on a real broker (needs Java 17 and Maven). FILE is one file of tests, such as `spate`, and FILTER part of a test's name.
test-dependents FILE="" *FILTER:
    .ci/dependents/run test "{{ FILE }}" {{ FILTER }}

# Run one program on rdkafka and on the drop-in, on real Kafka (also needs a C compiler, make and OpenSSL's headers).
[working-directory('crates/ottla-bench')]
test-differential *FILTER:
    RUST_LOG=${RUST_LOG:-off} env -u CC -u CXX cargo test --locked --no-default-features --features librdkafka --test differential -- {{ FILTER }}

# Check zstd against the C library (needs a C compiler).
[working-directory('crates/ottla-bench')]
test-zstd:
    env -u CC -u CXX cargo test --locked --release --no-default-features --test zstd

# Run the scenarios that apply on franz-go's kfake (needs Go) and on librdkafka's mock (needs Python 3.10). SERVERS is `kfake`, `librdkafka` or both, and FILTER part of a scenario's name.
test-servers SERVERS="kfake librdkafka" FILTER="":
    status=0; for server in {{ SERVERS }}; do .ci/servers/run "$server" "{{ FILTER }}" || status=$?; done; exit $status

# Lint and test the example for Schema Registry, which is outside the workspace (needs the openssl command).
[working-directory('examples/schema-registry')]
test-schemas:
    cargo fmt --check
    cargo clippy --locked --target-dir ../../target --all-targets -- -D warnings
    cargo test --locked --target-dir ../../target

# Make that example's fixtures anew with Confluent's serializers (needs Python 3.10).
schema-fixtures:
    python3 -m venv target/schema-fixtures
    target/schema-fixtures/bin/pip install -q --only-binary :all: 'confluent-kafka[avro,protobuf]==2.16.2' grpcio-tools
    target/schema-fixtures/bin/python examples/schema-registry/tests/fixtures/generate.py

# Check formatting, lints and the docs.
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --all-features -- -D warnings
    cargo fmt --manifest-path fuzz/Cargo.toml --check
    cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features --target-dir target -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --all-features

# Compare the public API with the listings that are checked in.
api:
    RUSTDOC=.ci/rustdoc-json cargo doc -q --workspace --exclude protocol-tests --exclude ottla-wire --no-deps --all-features
    cargo run -q --example public_api

# Check that the last commit installs: from its packages, and from a git URL.
packages:
    .ci/packages

# Check the library with each cargo feature alone, and with none.
features:
    for feature in "" gzip snappy lz4 zstd tls keystores rare-signatures kerberos rustls-0_23 oidc google-iam msk-iam aws-credentials aws-credential-types-1 metrics-0_25 fuzzing; do \
        cargo clippy -q -p ottla --no-default-features --features "$feature" -- -D warnings || exit; \
    done
    for feature in "" naive-runtime tracing gssapi; do \
        cargo clippy -q -p ottla-rdkafka --no-default-features --features "$feature" -- -D warnings || exit; \
    done

# Build a static `ottla`, and run it in an empty chroot against a secured broker.
musl: _static
    cargo run -q --example static_binary target/x86_64-unknown-linux-musl/static/ottla

# Check the library, the drop-in and the command for Windows and macOS, and run the command for aarch64 Linux under qemu-user.
platforms:
    .ci/platforms

# Build a program on the drop-in for rdkafka for musl, and run it.
musl-rdkafka:
    .ci/musl-cargo run -q -p ottla-rdkafka --example round_trip

# The first flag saves the tables by which a program relocates itself. The second keeps the ciphers' assembly from being copied to every caller.
# The third merges identical functions. The fourth drops tables that a stripped program which aborts on a panic has no use for.
_static:
    RUSTFLAGS="-Crelocation-model=static -Cllvm-args=-inline-asm-instr-cost=50 -Clink-arg=--icf=all -Clink-arg=-T$PWD/.ci/no-unwind-tables.ld" .ci/musl-cargo build --profile static -p ottla-cli --no-default-features --features small

# Rewrite the guard's schema table, the table in docs/configuration.md and the listings of the public API.
generate:
    UPDATE=1 cargo test -p ottla-wire --test schema_table
    UPDATE=1 cargo test -p ottla --lib the_manual_lists_the_table
    UPDATE=1 just api

# Compare ottla with other clients on a real broker (also needs Go, a C compiler, make and OpenSSL's headers). ROUNDS, CLIENTS and PARTS narrow it.
bench: (_bench "compare")

# Compare how soon each client carries on after a fault. ROUNDS and CLIENTS narrow it.
bench-recovery: (_bench "recovery")

# Compare ottla with librdkafka on slow links and troubled brokers (needs Java 17, Maven, a C compiler, make and OpenSSL's headers). ROUNDS and CASES narrow it.
[working-directory('crates/ottla-bench')]
bench-network:
    RUST_LOG=${RUST_LOG:-off} env -u CC -u CXX cargo run --release --locked --no-default-features --features librdkafka --bin network

# Compare the command with kcat and with Kafka's own tools (needs Java 17, Maven and kcat). ROUNDS narrows it.
bench-command:
    cargo build --release -p ottla-cli --no-default-features
    cargo run -q --example command_speed target/release/ottla

# Compare the CPU of clean builds with rdkafka's (needs a C compiler, make and zlib's headers).
bench-builds:
    .ci/build-times

# Measure ottla's memory and speed at scale.
bench-scale: (_bench "scale")

# Time the batch codec and the hand-off to a producer.
bench-paths:
    env -u CC -u CXX cargo bench --manifest-path crates/ottla-bench/Cargo.toml --bench paths

# Run the example that writes to SQLite (needs a C compiler).
sqlite-sink:
    env -u CC -u CXX cargo run --locked --manifest-path crates/ottla-bench/Cargo.toml --no-default-features --example sqlite_sink

# Check the benchmark's formatting and lints, which CI leaves out because rivals compile C.
[working-directory('crates/ottla-bench')]
lint-bench:
    cargo fmt --check
    env -u CC -u CXX cargo clippy --locked --all-targets -- -D warnings

[working-directory('crates/ottla-bench')]
_bench PROGRAM:
    env -u CC -u CXX cargo build --release --locked --workspace
    cd go && CGO_ENABLED=0 go build -o ../target/release/franz-go
    ../../.ci/musl-cargo build --release --no-default-features --bin ottla
    cp target/x86_64-unknown-linux-musl/release/ottla target/release/ottla-musl
    RUST_LOG=${RUST_LOG:-off} target/release/{{ PROGRAM }}

# Compare the rate of `process` with that of a sequential loop on a real broker.
bench-process:
    cargo bench -p protocol-tests --bench process

# Run the simulation. SEEDS is a count, or FIRST..END. RUST_LOG=debug shows what happens.
sim SEEDS="2000":
    SIM_SEEDS={{ SEEDS }} cargo test --release -p protocol-tests --test simulation -- --nocapture the_invariants

# Run groups, pipelines and queues against real brokers that are killed, frozen and restarted. Each of the seven runs takes SECONDS.
chaos SECONDS="180":
    RUST_LOG=${RUST_LOG:-off} CHAOS_SECONDS={{ SECONDS }} cargo test -p ottla-cli --test cli -- --ignored --nocapture chaos

# Fuzz each target for SECONDS (needs cargo-fuzz, and a C++ compiler for libFuzzer).
fuzz SECONDS="300" *TARGETS:
    #!/usr/bin/env bash
    set -euo pipefail
    cargo run -q --example fuzz_seeds fuzz/corpus
    unset CC CXX
    targets="{{ TARGETS }}"
    for target in ${targets:-$(cargo fuzz list)}; do
        cargo fuzz run -s none "$target" -- -max_total_time={{ SECONDS }} -rss_limit_mb=512 -timeout=10
    done

# List the settings of Java's client and of librdkafka anew, for the test that tries each (needs Java 17, and Kafka's jars from `test-kafka`).
[working-directory('crates/ottla/src/properties/tests')]
setting-names:
    #!/usr/bin/env bash
    set -euo pipefail
    root="{{ justfile_directory() }}"
    list() { java -cp "${XDG_CACHE_HOME:-$HOME/.cache}/ottla/kafka-4.4.0/*" "$root/protocol-tests/java/SettingNames.java" "$@"; }
    sys=$(cargo metadata --locked --format-version 1 --manifest-path "$root/crates/ottla-bench/Cargo.toml" | grep -o '/[^"]*/rdkafka-sys-[^"/]*' | sort -u)
    list >java-4.4.tsv
    list "$sys/librdkafka/CONFIGURATION.md" >librdkafka-2.16.tsv
