import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;

import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client, driven by the scenarios. src/kafka/java.rs describes the commands. */
public final class Peer {
    private static final PrintWriter OUT = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
    private static String seeds;

    public static void main(String[] args) throws Exception {
        Timer watchdog = new Timer(true);
        watchdog.schedule(new TimerTask() {
            @Override
            public void run() {
                System.err.println("timed out");
                Runtime.getRuntime().halt(1);
            }
        }, 120_000);
        seeds = args[0];
        if (args[1].equals("member")) {
            watchdog.cancel();
            member(args[2], args[3], Arrays.copyOfRange(args, 4, args.length));
            return;
        }
        if (args[1].equals("share")) {
            watchdog.cancel();
            share(args[2], args[3]);
        }
        List<String> input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().toList();
        switch (args[1]) {
            case "produce" -> produce(args[2], args[3], input);
            case "consume" -> consume(args[2]);
            case "group" -> group(args[2], args[3], Integer.parseInt(args[4]));
            case "login" -> login(input);
            case "transact" -> transact(args[2], input);
            default -> admin(args);
        }
        OUT.flush();
        // Without closing the producers, so that open transactions stay open.
        Runtime.getRuntime().halt(0);
    }

    private static void login(List<String> lines) throws Exception {
        Properties settings = new Properties();
        settings.load(new java.io.StringReader(String.join("\n", lines)));
        String values = String.join(",", settings.values().toArray(new String[0]));
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", values);
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.files", values);
        try {
            Admin.create(settings);
        } catch (org.apache.kafka.common.KafkaException refused) {
            // The client takes only a token with a signature, and the test's broker only one without.
            refused.printStackTrace();
        }
    }

    private static void produce(String topic, String codec, List<String> lines) throws Exception {
        Producer<byte[], byte[]> producer = producer(Map.of("compression.type", codec, "batch.size", 900_000, "linger.ms", 200));
        List<Future<RecordMetadata>> results = new ArrayList<>();
        for (String line : lines) {
            String[] words = line.split(" ");
            ProducerRecord<byte[], byte[]> record =
                new ProducerRecord<>(topic, null, Long.parseLong(words[0]), bytes(words[1]), bytes(words[2]));
            for (int at = 3; at < words.length; at += 2) {
                record.headers().add(new String(bytes(words[at]), StandardCharsets.UTF_8), bytes(words[at + 1]));
            }
            results.add(producer.send(record));
        }
        for (Future<RecordMetadata> result : results) {
            OUT.println(result.get().partition());
        }
    }

    private static void consume(String topic) {
        Consumer<byte[], byte[]> consumer = consumer(Map.of());
        List<TopicPartition> all =
            consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
        consumer.assign(all);
        Map<TopicPartition, Long> ends = consumer.endOffsets(all);
        while (all.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
            print(consumer);
        }
    }

    private static void group(String topic, String group, int count) {
        try (Consumer<byte[], byte[]> consumer = consumer(Map.of("group.id", group, "enable.auto.commit", false))) {
            consumer.subscribe(List.of(topic));
            for (int seen = 0; seen < count; ) {
                seen += print(consumer);
            }
            consumer.commitSync();
        }
    }

    /** Prints the partition and value of each record, until its input closes. */
    private static void member(String topic, String group, String[] settings) {
        Map<String, Object> own = new HashMap<>(Map.of("group.id", group));
        for (String setting : settings) {
            own.put(setting.split("=")[0], setting.split("=")[1]);
        }
        Thread input = new Thread(() -> new Scanner(System.in).hasNext());
        input.start();
        try (Consumer<byte[], byte[]> consumer = consumer(own)) {
            consumer.subscribe(List.of(topic));
            while (input.isAlive()) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
                    OUT.println(record.partition() + " " + new String(record.value(), StandardCharsets.UTF_8));
                }
                OUT.flush();
            }
        }
    }

    private static void share(String topic, String group) {
        Map<String, Object> settings = settings(Map.of("group.id", group));
        ShareConsumer<byte[], byte[]> consumer =
            new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        while (true) {
            for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
                OUT.println(new String(record.value(), StandardCharsets.UTF_8) + ",");
            }
            OUT.flush();
        }
    }

    private static void transact(String topic, List<String> script) throws Exception {
        Map<String, Producer<byte[], byte[]>> producers = new HashMap<>();
        Set<String> open = new HashSet<>();
        for (String line : script) {
            String[] words = line.trim().split(" ");
            Producer<byte[], byte[]> producer = producers.computeIfAbsent(words[0], name -> {
                Producer<byte[], byte[]> fresh = producer(Map.of(
                    "transactional.id", topic + name, "compression.type", "gzip", "transaction.timeout.ms", 600_000));
                fresh.initTransactions();
                return fresh;
            });
            if (open.add(words[0])) {
                producer.beginTransaction();
            }
            switch (words[1]) {
                case "send" -> producer.send(new ProducerRecord<>(topic, words[2].getBytes(StandardCharsets.UTF_8))).get();
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                default -> throw new IllegalArgumentException(line);
            }
            if (!words[1].equals("send")) {
                open.remove(words[0]);
            }
        }
    }

    private static void admin(String[] args) throws Exception {
        Admin admin = Admin.create(Map.of("bootstrap.servers", seeds));
        switch (args[1]) {
            case "grow" -> admin.createPartitions(Map.of(args[2], NewPartitions.increaseTo(Integer.parseInt(args[3])))).all().get();
            case "delete-records" -> admin.deleteRecords(
                Map.of(new TopicPartition(args[2], 0), RecordsToDelete.beforeOffset(Long.parseLong(args[3])))).all().get();
            case "elect" -> admin.electLeaders(ElectionType.valueOf(args[2]), null).partitions().get();
            case "feature" -> {
                short level = Short.parseShort(args[3]);
                var type = level == 0 ? FeatureUpdate.UpgradeType.SAFE_DOWNGRADE : FeatureUpdate.UpgradeType.UPGRADE;
                admin.updateFeatures(Map.of(args[2], new FeatureUpdate(level, type)), new UpdateFeaturesOptions()).all().get();
            }
            case "await-forgotten" -> {
                TopicPartition partition = new TopicPartition(args[2], 0);
                while (!admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers().isEmpty()) {
                    Thread.sleep(100);
                }
            }
            case "quota" -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
                new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, args[2])),
                List.of(new ClientQuotaAlteration.Op(args[3], Double.valueOf(args[4])))))).all().get();
            default -> throw new IllegalArgumentException(args[1]);
        }
    }

    private static int print(Consumer<byte[], byte[]> consumer) {
        ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofMillis(200));
        for (ConsumerRecord<byte[], byte[]> record : records) {
            OUT.print(record.partition() + " " + record.timestamp() + " " + word(record.key()) + " " + word(record.value()));
            for (Header header : record.headers()) {
                OUT.print(" " + word(header.key().getBytes(StandardCharsets.UTF_8)) + " " + word(header.value()));
            }
            OUT.println();
        }
        return records.count();
    }

    private static Producer<byte[], byte[]> producer(Map<String, Object> own) {
        return new KafkaProducer<>(settings(own), new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static Consumer<byte[], byte[]> consumer(Map<String, Object> own) {
        Map<String, Object> settings = settings(own);
        settings.putAll(Map.of("auto.offset.reset", "earliest", "isolation.level", "read_committed"));
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static Map<String, Object> settings(Map<String, Object> own) {
        Map<String, Object> settings = new HashMap<>(own);
        settings.put("bootstrap.servers", seeds);
        return settings;
    }

    private static byte[] bytes(String word) {
        return word.equals("-") ? null : HexFormat.of().parseHex(word.substring(1));
    }

    private static String word(byte[] bytes) {
        return bytes == null ? "-" : "x" + HexFormat.of().formatHex(bytes);
    }
}
