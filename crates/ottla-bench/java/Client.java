import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

import com.sun.management.OperatingSystemMXBean;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client, by send and poll. src/job.rs describes its arguments and its output. */
public final class Client {
    private static final int KEY_LEN = 12;
    static int touched;

    public static void main(String[] args) throws Exception {
        int stride = KEY_LEN + Integer.parseInt(args[7]);
        byte[] file = args[0].equals("produce") ? Files.readAllBytes(Path.of(args[6])) : new byte[0];
        byte[][] pool = new byte[2 * (file.length / stride)][];
        for (int at = 0; at < pool.length; at += 2) {
            int start = at / 2 * stride;
            pool[at] = Arrays.copyOfRange(file, start, start + KEY_LEN);
            pool[at + 1] = Arrays.copyOfRange(file, start + KEY_LEN, start + stride);
        }
        OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long began = System.nanoTime(), cpu = system.getProcessCpuTime();
        List<Long> latencies = new ArrayList<>(List.of(0L));
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1], "enable.metrics.push", false));
        if (System.getenv("BENCH_CA") != null) {
            settings.putAll(Map.of("security.protocol", "SSL", "ssl.truststore.type", "PEM",
                "ssl.truststore.location", System.getenv("BENCH_CA")));
        }
        if (pool.length > 0) {
            produce(args, settings, pool);
        } else {
            consume(args, settings, latencies);
        }
        String times = (system.getProcessCpuTime() - cpu) + " " + (System.nanoTime() - began);
        long[] sorted = latencies.stream().skip(latencies.size() / 5).mapToLong(Long::longValue).sorted().toArray();
        long peak = Long.parseLong(Files.readString(Path.of("/proc/self/status")).split("VmHWM:\\s*")[1].split(" ")[0]) << 10;
        System.out.println(times + " " + peak + " " + sorted[sorted.length / 2] + " " + sorted[sorted.length * 99 / 100]);
        Runtime.getRuntime().halt(0);
    }

    private static long wallNanos() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000_000 + now.getNano();
    }

    private static void produce(String[] args, Map<String, Object> settings, byte[][] pool) {
        long interval = Long.parseLong(args[8]);
        // It reserves a whole batch for each partition, and for each request of a paced run.
        int batch = Integer.parseInt(args[3]) > 100 || interval > 0 ? 32_768 : 900_000;
        settings.putAll(Map.of("linger.ms", interval > 0 ? 0 : 5, "compression.type", args[5], "batch.size", batch,
            "buffer.memory", 64 << 20, "send.buffer.bytes", -1));
        Producer<byte[], byte[]> producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        long due = wallNanos();
        for (int sent = 0, count = Integer.parseInt(args[4]); sent < count; sent++) {
            int at = 2 * sent % pool.length;
            byte[] value = pool[at + 1];
            if (interval > 0) {
                due += interval;
                LockSupport.parkNanos(due - wallNanos());
                value = ByteBuffer.wrap(value.clone()).putLong(due).array();
            }
            producer.send(new ProducerRecord<>(args[2], pool[at], value));
        }
        producer.flush();
    }

    private static void consume(String[] args, Map<String, Object> settings, List<Long> latencies) {
        settings.putAll(Map.of("auto.offset.reset", "earliest", "max.poll.records", 100_000, "receive.buffer.bytes", -1));
        Consumer<byte[], byte[]> consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(IntStream.range(0, Integer.parseInt(args[3])).mapToObj(at -> new TopicPartition(args[2], at)).toList());
        boolean isPaced = Long.parseLong(args[8]) > 0;
        for (long left = Long.parseLong(args[4]); left > 0; ) {
            for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                touched ^= record.value()[record.value().length - 1];
                left--;
                if (isPaced) {
                    latencies.add(wallNanos() - ByteBuffer.wrap(record.value()).getLong());
                }
            }
        }
    }
}
