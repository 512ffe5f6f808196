"""Clients that know no broker, as librdkafka's may after a whole cluster has been restarted."""

import threading
from contextlib import closing
from types import SimpleNamespace

import confluent_kafka
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from tailrace.errors import Unavailable
from tailrace.log import Partition, open_brokers
from tailrace.log.kafka import clients
from tailrace.log.kafka import log as kafka_log
from tailrace.log.kafka import producer as kafka_producer
from tests.support.topics import values, write
from tests.support.waiting import eventually, eventually_equal

NO_BROKERS = {"log_level": 0}


@pytest.fixture
def log(kafka):
    with closing(open_brokers(kafka)) as opened:
        yield opened


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(clients, "QUIET_SECONDS", 0)


def stranded_consumer(consumer):
    consumer._client.close()
    consumer._client = confluent_kafka.Consumer({**NO_BROKERS, "group.id": "none"})
    return consumer


def test_a_reader_gets_a_new_client(log, topic, only, keep, impatient):
    write(log, topic, [b"a", b"b"])
    consumer = stranded_consumer(keep(log.consumer()))
    consumer.assign({only: 1})
    assert eventually(lambda: consumer.poll(10, 0.1).values()) == [b"b"]


def test_a_new_client_keeps_the_positions_and_the_pauses(log, unique, keep, monkeypatch):
    topic = log.create_topic(unique(), 2).name
    read, paused = Partition(topic, 0), Partition(topic, 1)
    write(log, topic, [b"before"], partition=0)
    consumer = keep(log.consumer())
    consumer.assign({read: 0, paused: 0})
    consumer.pause([paused])
    eventually_equal(lambda: consumer.poll(10, 0.1).values(), [b"before"])
    old = consumer._client
    monkeypatch.setattr(clients.ConnectionCheck, "is_lost", lambda _, client, topic: client is old)
    assert not consumer.poll(10, 0)
    assert consumer._client is not old
    write(log, topic, [b"held", b"after"], partition=[1, 0])
    assert eventually(lambda: consumer.poll(10, 0.1).values()) == [b"after"]
    consumer.resume([paused])
    assert eventually(lambda: consumer.poll(10, 0.1).values()) == [b"held"]


def test_a_quiet_topic_costs_no_client(log, topic, only, keep, impatient, monkeypatch):
    monkeypatch.setattr(clients, "_CONNECT_SECONDS", 30)
    consumer = keep(log.consumer())
    consumer.assign({only: 0})
    client = consumer._client
    assert not any(consumer.poll(1, 0.01) for _ in range(10))
    assert consumer._client is client


def test_a_member_of_a_group_is_told(log, topic, unique, keep, impatient):
    consumer = stranded_consumer(keep(log.consumer(unique())))
    consumer.subscribe([topic], dict.fromkeys, print, print)
    with pytest.raises(Unavailable, match="no broker can be reached"):
        consumer.poll(1, 0)


def test_a_producer_gets_a_new_client(log, topic, keep, impatient):
    producer = keep(log.producer())
    producer._client = confluent_kafka.Producer(NO_BROKERS)
    producer.send(topic, [b"a"])
    assert producer.flush() == {}
    assert values(log, topic) == [b"a"]


def test_a_transactional_producer_does_not_survive_its_abort(log, topic, unique, keep, monkeypatch):
    producer = keep(log.producer(unique()))
    producer.begin()
    producer.send(topic, [b"a"])
    monkeypatch.setattr(kafka_producer, "is_connected", lambda client, topic: False)
    with pytest.raises(Unavailable, match="no broker can be reached"):
        producer.abort()


def test_topics_are_described_by_a_new_client(log, topic, impatient):
    known = log.topic(topic)
    log._admin = AdminClient(NO_BROKERS)
    assert log.topic(topic) == known


def test_a_commit_ends_even_if_the_client_never_answers(log, only, unique, keep, monkeypatch):
    consumer, producer = keep(log.consumer(unique())), keep(log.producer(unique()))
    producer.begin()
    over = threading.Event()
    hanging = SimpleNamespace(send_offsets_to_transaction=lambda *_: over.wait(60))
    with monkeypatch.context() as patch:
        patch.setattr(producer, "_client", hanging)
        patch.setattr(kafka_producer, "REQUEST_SECONDS", 0)
        patch.setattr(kafka_producer, "_GRACE_SECONDS", 0)
        with pytest.raises(Unavailable, match="does not answer"):
            producer.commit({only: 1}, consumer)
    over.set()


def test_a_client_that_keeps_to_an_old_leader_is_replaced(log, topic):
    def refuse(*_, **__):
        raise KafkaException(KafkaError(KafkaError.FENCED_LEADER_EPOCH))

    known = log.topic(topic)
    log._admin = SimpleNamespace(describe_topics=refuse, poll=lambda _: 0)
    assert log.topic(topic) == known


def test_a_lookup_does_not_wait_out_a_client_whose_broker_is_dead(log, topic, monkeypatch):
    monkeypatch.setattr(kafka_log, "_LOOKUP_SECONDS", (0.05, 10))
    known = log.topic(topic)
    log._admin = AdminClient(NO_BROKERS)
    assert log.topic(topic) == known
