import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * One run of a pipeline on a cluster inside this JVM, exactly once and with its state on the heap. It is timed from its
 * first record to the end of its last checkpoint, which Flink takes as soon as a bounded source has ended.
 */
final class Run {
    static final ObjectMapper JSON = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

    // The tasks share this JVM, so they can report here.
    private static final AtomicLong FIRST_RECORD = new AtomicLong(), RECORDS = new AtomicLong();
    private static volatile long lastCheckpoint;

    final String dumps;
    private final JsonNode job;
    private final String output;
    private final StreamExecutionEnvironment environment;

    /** A message's JSON, which may want the message's key too. */
    public interface Payload {
        default void key(byte[] key) {}
    }

    private Run(JsonNode job, JsonNode run) {
        this.job = job;
        output = run.get("output").asText();
        dumps = run.get("dumps").asText();
        environment = StreamExecutionEnvironment.createLocalEnvironment(run.get("parallelism").asInt(), settings());
    }

    /** Makes each of the job's runs afresh, and prints its figures. A pipeline gives the keys and JSON to write. */
    static void all(String text, Function<Run, DataStream<Tuple2<String, String>>> pipeline) throws Exception {
        JsonNode job = JSON.readTree(text);
        for (JsonNode each : job.get("runs")) {
            FIRST_RECORD.set(0);
            RECORDS.set(0);
            Run run = new Run(job, each);
            pipeline.apply(run).map(new Stopwatch()).sinkTo(run.sink());
            run.environment.execute();
            double seconds = (lastCheckpoint - FIRST_RECORD.get()) / 1e9;
            System.out.println(JSON.writeValueAsString(Map.of("records", RECORDS.get(), "seconds", seconds)));
        }
    }

    <T extends Payload> DataStream<T> read(Class<T> type, WatermarkStrategy<T> watermarks) {
        return read("topic", type, watermarks);
    }

    /** Reads the topic that this member of the job names. */
    <T extends Payload> DataStream<T> read(String member, Class<T> type, WatermarkStrategy<T> watermarks) {
        JsonNode tuning = job.get("consumer");
        var source = KafkaSource.<T>builder()
                .setBootstrapServers(job.get("brokers").asText())
                .setTopics(job.get(member).asText())
                .setGroupId(output)
                .setProperty("isolation.level", "read_committed")
                .setProperty("fetch.max.wait.ms", tuning.get("fetch.wait.max.ms").asText())
                .setProperty("retry.backoff.ms", tuning.get("retry.backoff.ms").asText())
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.latest())
                .setDeserializer(new Decoder<>(type));
        job.path("source").properties().forEach(each -> source.setProperty(each.getKey(), each.getValue().asText()));
        return environment.fromSource(source.build(), watermarks, member).map(new Counter<>()).returns(type);
    }

    private Configuration settings() {
        Configuration settings = new Configuration();
        settings.setString("state.backend.type", "hashmap");
        settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.setString("execution.checkpointing.dir", Path.of("checkpoints").toUri().toString());
        // Like Tocsin, it counts the second from the end of one checkpoint to the start of the next.
        settings.setString("execution.checkpointing.interval", "1 s");
        settings.setString("execution.checkpointing.min-pause", "1 s");
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("pipeline.generic-types", "false"); // A type that would need the slow Kryo is an error.
        settings.setString("restart-strategy.type", "none");
        job.path("settings").properties().forEach(each -> settings.setString(each.getKey(), each.getValue().asText()));
        for (String host : new String[] {
            "rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
            "taskmanager.host", "taskmanager.bind-host"
        }) settings.setString(host, "127.0.0.1");
        return settings;
    }

    private KafkaSink<Tuple2<String, String>> sink() {
        String topic = output;
        KafkaRecordSerializationSchema<Tuple2<String, String>> messages = (message, context, time) ->
                new ProducerRecord<>(topic, message.f0.getBytes(UTF_8), message.f1.getBytes(UTF_8));
        var sink = KafkaSink.<Tuple2<String, String>>builder()
                .setBootstrapServers(job.get("brokers").asText())
                .setRecordSerializer(messages)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(output)
                .setProperty("transaction.timeout.ms", "600000"); // Its default is more than a broker allows.
        job.get("producer").properties().forEach(each -> sink.setProperty(each.getKey(), each.getValue().asText()));
        return sink.build();
    }

    private static final class Decoder<T extends Payload> implements KafkaRecordDeserializationSchema<T> {
        private final Class<T> type;
        private transient ObjectReader reader;

        Decoder(Class<T> type) {
            this.type = type;
        }

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> message, Collector<T> out) throws IOException {
            if (reader == null) reader = JSON.readerFor(type);
            T payload = reader.readValue(message.value());
            payload.key(message.key());
            out.collect(payload);
        }

        @Override
        public TypeInformation<T> getProducedType() {
            return TypeInformation.of(type);
        }
    }

    private static final class Counter<T> extends RichMapFunction<T, T> {
        private long records;

        @Override
        public T map(T record) {
            if (records++ == 0) FIRST_RECORD.compareAndSet(0, System.nanoTime());
            return record;
        }

        @Override
        public void close() {
            RECORDS.addAndGet(records);
        }
    }

    private static final class Stopwatch extends RichMapFunction<Tuple2<String, String>, Tuple2<String, String>>
            implements CheckpointListener {
        @Override
        public Tuple2<String, String> map(Tuple2<String, String> message) {
            return message;
        }

        @Override
        public void notifyCheckpointComplete(long checkpoint) {
            lastCheckpoint = System.nanoTime();
        }
    }
}
