import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.api.ProcessingContext;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;

/** One run of a topology, on one thread and exactly once, timed from its first record to its last commit. */
final class Run {
    private static final ObjectMapper JSON =
            new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

    final String topic;
    final String output;
    final boolean inMemory = System.getProperty("store").equals("memory");
    private final JsonNode job;
    private final String app;
    private final long goal;
    private final CompletableFuture<Long> lastCommit = new CompletableFuture<>();
    private long firstRecord, read, processed;

    private Run(JsonNode job, String app, String topic, String output, long goal) {
        this.job = job;
        this.app = app;
        this.topic = topic;
        this.output = output;
        this.goal = goal;
    }

    /** Runs the topology as one app to warm the JVM, then afresh as another, and prints that one's figures. */
    static void warm(String text, BiConsumer<Run, StreamsBuilder> topology) throws Exception {
        JsonNode job = JSON.readTree(text);
        String app = job.get("app").asText(), spare = app + "-warm-up";
        new Run(job, spare, job.get("warm_up_topic").asText(), job.get("warm_up_output").asText(),
                job.get("warm_up_records").asLong()).time(topology);
        // By this, and the states that follow, the latency workload knows when to start sending.
        System.err.println("warm");
        Run run = new Run(job, app, job.get("topic").asText(), job.get("output").asText(), job.get("records").asLong());
        double seconds = run.time(topology);
        System.out.println(JSON.writeValueAsString(Map.of("records", run.processed, "seconds", seconds)));
    }

    /** A record has come from the input. After the last, nothing waits for the commit interval. */
    void read(ProcessingContext context) {
        if (read == 0) firstRecord = System.nanoTime();
        if (++read == goal) context.commit();
    }

    /** A record has reached the last stage. */
    void processed(ProcessingContext context) {
        if (++processed == goal) context.commit();
    }

    static <T> Serde<T> json(Class<T> type) {
        ObjectReader reader = JSON.readerFor(type);
        return Serdes.serdeFrom((topic, value) -> {
            try {
                return JSON.writeValueAsBytes(value);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }, (topic, bytes) -> {
            try {
                return reader.readValue(bytes);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
    }

    private double time(BiConsumer<Run, StreamsBuilder> topology) throws Exception {
        StreamsBuilder builder = new StreamsBuilder();
        topology.accept(this, builder);
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings(), new Clients())) {
            streams.setUncaughtExceptionHandler(error -> {
                lastCommit.completeExceptionally(error);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.setStateListener((now, before) -> System.err.println(now));
            streams.start();
            return (lastCommit.get() - firstRecord) / 1e9;
        }
    }

    private Properties settings() {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, app);
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, job.get("brokers").asText());
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, job.path("commit_ms").asLong(1000));
        settings.put(StreamsConfig.STATE_DIR_CONFIG, "state");
        // Room for all that changes between two commits.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 128L << 20);
        settings.put("consumer.fetch.max.wait.ms", job.get("consumer").get("fetch.wait.max.ms").asText());
        settings.put("consumer.retry.backoff.ms", job.get("consumer").get("retry.backoff.ms").asText());
        job.get("producer").properties().forEach(each ->
                settings.put(StreamsConfig.producerPrefix(each.getKey()), each.getValue().asText()));
        return settings;
    }

    /** Streams has no callback for a commit, but each goes through its producer. */
    private final class Clients extends DefaultKafkaClientSupplier {
        @Override
        public Producer<byte[], byte[]> getProducer(Map<String, Object> settings) {
            return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()) {
                @Override
                public void commitTransaction() {
                    super.commitTransaction();
                    if (processed >= goal) lastCommit.complete(System.nanoTime());
                }
            };
        }
    }
}
