import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Lists a client's settings: a name, a default and the other values to try on each line, separated by tabs.
 * With no argument it lists the Java client's, and with the path of a CONFIGURATION.md librdkafka's.
 */
public final class SettingNames {
    public static void main(String[] args) throws Exception {
        for (String line : args.length == 0 ? java() : librdkafka(Path.of(args[0]))) {
            System.out.println(line);
        }
    }

    private static SortedSet<String> java() {
        SortedSet<String> lines = new TreeSet<>();
        for (ConfigDef client : List.of(ProducerConfig.configDef(), ConsumerConfig.configDef(), AdminClientConfig.configDef())) {
            for (ConfigDef.ConfigKey key : client.configKeys().values()) {
                String standard = key.hasDefault() ? text(key.defaultValue) : "";
                String valid = String.valueOf(key.validator).replaceFirst("^\\(case insensitive\\) ", "");
                String others = switch (key.type) {
                    case BOOLEAN -> "true false";
                    case INT, SHORT, LONG -> "0 7";
                    case DOUBLE -> "0.5";
                    default -> valid.matches("\\[[\\w, -]+]") ? valid.replaceAll("[\\[\\],]", "") : "other";
                };
                lines.add(String.join("\t", key.name, standard, others));
            }
        }
        return lines;
    }

    private static String text(Object value) {
        if (value instanceof List<?> list) {
            return list.stream().map(SettingNames::text).collect(Collectors.joining(","));
        }
        return value instanceof Class<?> type ? type.getName() : Objects.toString(value, "");
    }

    private static SortedSet<String> librdkafka(Path page) throws Exception {
        SortedSet<String> lines = new TreeSet<>();
        String prefix = null;
        for (String line : Files.readAllLines(page)) {
            if (line.startsWith("## Topic")) {
                prefix = "topic.";
            }
            String[] cells = line.split("\\s*(?<!\\\\)\\|\\s*");
            // Callbacks and pointers cannot be given as text.
            if (cells.length < 6 || !cells[1].matches("[CP*]") || line.contains("Type: see dedicated API") || line.contains("Type: *")) {
                continue;
            }
            String others = cells[2].contains("..") ? "0 7" : cells[2].isEmpty() ? "other" : cells[2].replace(",", "");
            String rest = String.join("\t", cells[0], cells[3].replace("\\|", "|"), others);
            lines.add(prefix == null ? rest : prefix + rest);
        }
        return lines;
    }
}
