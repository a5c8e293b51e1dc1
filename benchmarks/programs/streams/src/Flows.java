import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.function.Consumer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorSupplier;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.processor.api.ProcessingContext;
import org.apache.kafka.streams.state.Stores;

/** The flows plan in the DSL: a repartition, and a sum and a count for each pair and minute. Takes its job as JSON. */
public final class Flows {
    private static final Duration MINUTE = Duration.ofMinutes(1);
    // A repartition mixes the times of a backlog's partitions, so with less it would drop records as late.
    private static final Duration GRACE = Duration.ofDays(1);

    public static final class Flow {
        public long ts, bytes;
        public String src, dst;
    }

    public record Usage(long window_start, long bytes, long flows) {}

    private static final Serde<long[]> TOTALS = Serdes.serdeFrom(
            (topic, totals) -> ByteBuffer.allocate(16).putLong(totals[0]).putLong(totals[1]).array(),
            (topic, bytes) -> new long[] {ByteBuffer.wrap(bytes).getLong(0), ByteBuffer.wrap(bytes).getLong(8)});

    public static void main(String[] arguments) throws Exception {
        Run.warm(arguments[0], Flows::build);
    }

    private static void build(Run run, StreamsBuilder builder) {
        var store = run.inMemory
                ? Stores.inMemoryWindowStore("usage", GRACE.plus(MINUTE), MINUTE, false)
                : Stores.persistentTimestampedWindowStore("usage", GRACE.plus(MINUTE), MINUTE, false);
        builder.stream(run.topic, Consumed.with(Serdes.String(), Run.json(Flow.class))
                        .withTimestampExtractor((record, partitionTime) -> ((Flow) record.value()).ts))
                .processValues(Flows.<Flow>counting(run::read))
                .map((probe, flow) -> KeyValue.pair(flow.src + "/" + flow.dst, flow.bytes))
                .repartition(Repartitioned.with(Serdes.String(), Serdes.Long()))
                .processValues(Flows.<Long>counting(run::processed))
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(MINUTE, GRACE))
                .aggregate(() -> new long[2], (pair, bytes, totals) -> new long[] {totals[0] + bytes, totals[1] + 1},
                        Materialized.<String, long[]>as(store).withKeySerde(Serdes.String()).withValueSerde(TOTALS))
                .toStream()
                .map((group, totals) ->
                        KeyValue.pair(group.key(), new Usage(group.window().start(), totals[0], totals[1])))
                .to(run.output, Produced.with(Serdes.String(), Run.json(Usage.class)));
    }

    private static <V> FixedKeyProcessorSupplier<String, V, V> counting(Consumer<ProcessingContext> count) {
        return () -> new ContextualFixedKeyProcessor<>() {
            @Override
            public void process(FixedKeyRecord<String, V> record) {
                count.accept(context());
                context().forward(record);
            }
        };
    }
}
