import java.io.*;
import java.nio.file.*;
import java.util.*;

import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;
import org.apache.kafka.server.log.remote.storage.*;
import org.apache.kafka.server.telemetry.*;
import org.apache.kafka.shaded.io.opentelemetry.proto.common.v1.KeyValue;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.*;

/** What a broker needs for telemetry and for tiered storage, of which Kafka ships neither. */
public final class Plugins {
    /** Prints each metric that is pushed as `PUSHED CLIENT_ID IS_LAST NAME KIND VALUE LABELS`. */
    public static final class Telemetry implements MetricsReporter, ClientTelemetryExporterProvider {
        @Override
        public ClientTelemetryExporter clientTelemetryExporter() {
            return (context, payload) -> {
                String who = context.authorizableRequestContext().clientId() + " " + payload.isTerminating();
                try {
                    for (ResourceMetrics resource : MetricsData.parseFrom(payload.data()).getResourceMetricsList()) {
                        resource.getScopeMetrics(0).getMetricsList().forEach(metric -> print(who, resource, metric));
                    }
                } catch (IOException malformed) {
                    throw new UncheckedIOException(malformed);
                }
            };
        }

        private static void print(String who, ResourceMetrics resource, Metric metric) {
            NumberDataPoint point = metric.hasSum() ? metric.getSum().getDataPoints(0) : metric.getGauge().getDataPoints(0);
            List<KeyValue> labels = new ArrayList<>(resource.getResource().getAttributesList());
            labels.addAll(point.getAttributesList());
            StringJoiner text = new StringJoiner(",");
            labels.forEach(label -> text.add(label.getKey() + "=" + label.getValue().getStringValue()));
            String kind = metric.hasSum() ? metric.getSum().getAggregationTemporality().name() : "GAUGE";
            if (Math.abs(point.getTimeUnixNano() / 1_000_000 - System.currentTimeMillis()) < 60_000) {
                System.out.println("PUSHED " + who + " " + metric.getName() + " " + kind + " " + point.getAsDouble() + " " + text);
            }
        }

        @Override public void init(List<KafkaMetric> metrics) { }
        @Override public void metricChange(KafkaMetric metric) { }
        @Override public void metricRemoval(KafkaMetric metric) { }
        @Override public void configure(Map<String, ?> settings) { }
        @Override public void close() { }
    }

    /** Keeps segments in memory. */
    public static final class Storage implements RemoteStorageManager {
        private final Map<List<Object>, byte[]> files = new java.util.concurrent.ConcurrentHashMap<>();

        @Override
        public Optional<RemoteLogSegmentMetadata.CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata segment, LogSegmentData data) {
            try {
                files.put(key(segment, "log"), Files.readAllBytes(data.logSegment()));
                files.put(key(segment, IndexType.OFFSET), Files.readAllBytes(data.offsetIndex()));
                files.put(key(segment, IndexType.TIMESTAMP), Files.readAllBytes(data.timeIndex()));
                return Optional.empty();
            } catch (IOException unreadable) {
                throw new UncheckedIOException(unreadable);
            }
        }

        @Override
        public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start) {
            return fetchLogSegment(segment, start, Integer.MAX_VALUE - 1);
        }

        @Override
        public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start, int last) {
            byte[] log = files.get(key(segment, "log"));
            return new ByteArrayInputStream(log, start, Math.min(last + 1, log.length) - start);
        }

        @Override
        public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType type) {
            return new ByteArrayInputStream(files.getOrDefault(key(segment, type), new byte[0]));
        }

        private static List<Object> key(RemoteLogSegmentMetadata segment, Object part) {
            return List.of(segment.remoteLogSegmentId(), part);
        }

        @Override public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) { }
        @Override public void configure(Map<String, ?> settings) { }
        @Override public void close() { }
    }
}
