import java.io.*;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;

import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.StreamsGroupHeartbeatRequestData;
import org.apache.kafka.common.message.StreamsGroupHeartbeatRequestData.*;
import org.apache.kafka.common.message.StreamsGroupHeartbeatResponseData;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.*;
import org.apache.kafka.common.requests.*;

/** What the Java client's classes can do and its public API cannot. src/kafka/java.rs describes the commands. */
public final class Internals {
    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "old-segment" -> oldSegment(Path.of(args[1]));
            case "streams" -> joinStreamsGroup(args[1], args[2], args[3]);
            case "admin-methods" -> Arrays.stream(Admin.class.getMethods()).forEach(method -> System.out.println(method.getName()));
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static void oldSegment(Path path) throws IOException {
        try (var file = java.nio.channels.FileChannel.open(path, StandardOpenOption.WRITE, StandardOpenOption.CREATE)) {
            long offset = 0;
            for (byte magic = 0; magic <= 2; magic++) {
                for (String codec : List.of("none", "gzip", "snappy", "lz4")) {
                    var builder = MemoryRecords.builder(ByteBuffer.allocate(1024), magic, Compression.of(codec).build(), TimestampType.CREATE_TIME, offset);
                    // Compaction has taken the third of each four.
                    for (long at : List.of(offset, offset + 1, offset + 3)) {
                        byte[] key = at == offset ? null : ("key-" + at).getBytes();
                        builder.appendWithOffset(at, magic == 0 ? -1 : 1000 + at, key, Long.toString(at).getBytes());
                    }
                    file.write(builder.build().buffer());
                    offset += 4;
                }
            }
        }
    }

    private static void joinStreamsGroup(String coordinator, String group, String topic) throws Exception {
        var topology = new Topology().setSubtopologies(List.of(new Subtopology().setSubtopologyId("0").setSourceTopics(List.of(topic))));
        var heartbeat = new StreamsGroupHeartbeatRequestData().setGroupId(group).setMemberId(Uuid.randomUuid().toString())
            .setProcessId("process").setRebalanceTimeoutMs(60_000).setTopology(topology)
            .setActiveTasks(List.of()).setStandbyTasks(List.of()).setWarmupTasks(List.of());
        try (Socket socket = new Socket(coordinator.split(":")[0], Integer.parseInt(coordinator.split(":")[1]))) {
            for (int attempt = 0; attempt < 600; attempt++, Thread.sleep(100)) {
                StreamsGroupHeartbeatResponseData response = call(socket, heartbeat);
                if (response.errorCode() == 0 && response.activeTasks() != null && !response.activeTasks().isEmpty()) {
                    return;
                } else if (response.errorCode() == 0) {
                    heartbeat.setMemberEpoch(response.memberEpoch()).setTopology(null);
                }
            }
        }
        throw new IllegalStateException("no tasks were assigned");
    }

    private static StreamsGroupHeartbeatResponseData call(Socket socket, StreamsGroupHeartbeatRequestData data) throws IOException {
        var request = new StreamsGroupHeartbeatRequest(data, (short) 0);
        var header = new RequestHeader(request.apiKey(), request.version(), "streams", 1);
        ByteBuffer frame = request.serializeWithHeader(header);
        var out = new DataOutputStream(socket.getOutputStream());
        out.writeInt(frame.remaining());
        out.write(frame.array(), frame.arrayOffset(), frame.remaining());
        var in = new DataInputStream(socket.getInputStream());
        return (StreamsGroupHeartbeatResponseData) AbstractResponse.parseResponse(ByteBuffer.wrap(in.readNBytes(in.readInt())), header).data();
    }
}
