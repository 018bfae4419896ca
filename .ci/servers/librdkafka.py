"""Runs librdkafka's mock cluster for one scenario.

protocol-tests/src/kafka/other_server.rs describes the lines that it reads and prints.

The mock has no admin APIs, and confluent-kafka does not wrap the C functions that take their
place. So this calls them in the copy of librdkafka that confluent-kafka ships.
"""

import ctypes
import sys
from importlib.metadata import files

BROKERS = 3
PRODUCER = 0

# The mock offers newer versions of these APIs than it can read, which librdkafka's own client never
# sends. By API key: JoinGroup, LeaveGroup and SyncGroup.
NEWEST_VERSIONS: dict[int, int] = {11: 5, 13: 2, 14: 3}

# The mock has these settings only for the whole cluster.
GROUP_SETTERS: dict[str, str] = {
    "consumer.session.timeout.ms": "rd_kafka_mock_set_group_consumer_session_timeout_ms",
    "consumer.heartbeat.interval.ms": "rd_kafka_mock_set_group_consumer_heartbeat_interval_ms",
    "share.auto.offset.reset": "rd_kafka_mock_sharegroup_set_auto_offset_reset",
    "share.record.lock.duration.ms": "rd_kafka_mock_sharegroup_set_record_lock_duration",
}
NAMED_VALUES: dict[str, int] = {"latest": 0, "earliest": 1}


class MockCluster:
    def __init__(self) -> None:
        path = next(file for file in files("confluent-kafka") or [] if "librdkafka" in file.name)
        self.library = ctypes.CDLL(str(path.locate()))
        self.library.rd_kafka_conf_new.restype = ctypes.c_void_p
        self.library.rd_kafka_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        # A mock cluster belongs to a client. This one is a producer with no brokers, which it would
        # remark on at the default log level.
        no_error_text = (None, ctypes.c_size_t(0))
        conf = ctypes.c_void_p(self.library.rd_kafka_conf_new())
        self.library.rd_kafka_conf_set(conf, b"log_level", b"4", *no_error_text)
        client = ctypes.c_void_p(self.library.rd_kafka_new(PRODUCER, conf, *no_error_text))
        self.handle = ctypes.c_void_p(self.library.rd_kafka_mock_cluster_new(client, BROKERS))
        self.library.rd_kafka_mock_group_initial_rebalance_delay_ms(self.handle, 0)
        # Otherwise it names broker 0, which does not exist, and admin calls wait for a controller.
        self.library.rd_kafka_mock_set_controller_id(self.handle, 1)
        for key, version in NEWEST_VERSIONS.items():
            self.library.rd_kafka_mock_set_apiversion(self.handle, key, 0, version)

    def addresses(self) -> str:
        addresses: bytes = self.library.rd_kafka_mock_cluster_bootstraps(self.handle)
        return addresses.decode()

    def obey(self, words: list[str]) -> str:
        match words:
            # The mock deletes nothing for its age, which is all that this setting asks.
            case ["create-topic", name, count, *rest] if rest in ([], ["retention.ms=-1"]):
                create = self.library.rd_kafka_mock_topic_create
                return reply_for(create(self.handle, name.encode(), int(count), BROKERS))
            case ["create-topic", *_]:
                return "its topics have no settings"
            case ["delete-topic", name]:
                return reply_for(self.library.rd_kafka_mock_topic_delete(self.handle, name.encode()))
            case ["set-group", _, *settings]:
                return self.set_groups(settings)
        return "unknown order"

    def set_groups(self, settings: list[str]) -> str:
        for setting in settings:
            name, _, value = setting.partition("=")
            if name not in GROUP_SETTERS:
                return f"its groups have no {name}"
            number = NAMED_VALUES[value] if value in NAMED_VALUES else int(value)
            self.library[GROUP_SETTERS[name]](self.handle, number)
        return "ok"


def reply_for(error_code: int) -> str:
    return "ok" if error_code == 0 else f"error {error_code}"


def main() -> None:
    cluster = MockCluster()
    print(cluster.addresses(), flush=True)
    for line in sys.stdin:
        print(cluster.obey(line.split()), flush=True)


if __name__ == "__main__":
    main()
