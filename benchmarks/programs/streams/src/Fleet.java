import java.nio.ByteBuffer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The fleet plan with the Processor API and a cached, logged store. Takes its job as JSON. */
public final class Fleet {
    private static final String STORE = "devices";
    private static final int WINDOW = 20;
    // A device's state is packed: its count of readings, whether it is hot, and a ring of temperatures.
    private static final int COUNT = 0, HOT = 8, RING = 9, SIZE = RING + WINDOW * Double.BYTES;

    public static final class Reading {
        public long ts;
        public double temp;
    }

    public record Firing(long index, String status, long ts, double smooth) {}

    public static void main(String[] arguments) throws Exception {
        Run.warm(arguments[0], Fleet::build);
    }

    private static void build(Run run, StreamsBuilder builder) {
        var store = run.inMemory ? Stores.inMemoryKeyValueStore(STORE) : Stores.persistentKeyValueStore(STORE);
        var cached = Stores.keyValueStoreBuilder(store, Serdes.String(), Serdes.ByteArray()).withCachingEnabled();
        builder.addStateStore(cached)
                .stream(run.topic, Consumed.with(Serdes.String(), Run.json(Reading.class)))
                .processValues(() -> new Judge(run), STORE)
                .to(run.output, Produced.with(Serdes.String(), Run.json(Firing.class)));
    }

    private static final class Judge extends ContextualFixedKeyProcessor<String, Reading, Firing> {
        private final Run run;
        private KeyValueStore<String, byte[]> devices;

        Judge(Run run) {
            this.run = run;
        }

        @Override
        public void init(FixedKeyProcessorContext<String, Firing> context) {
            super.init(context);
            devices = context.getStateStore(STORE);
        }

        @Override
        public void process(FixedKeyRecord<String, Reading> record) {
            run.read(context());
            byte[] saved = devices.get(record.key());
            ByteBuffer device = ByteBuffer.wrap(saved == null ? new byte[SIZE] : saved.clone());
            long index = device.getLong(COUNT);
            device.putLong(COUNT, index + 1);
            device.putDouble(RING + (int) (index % WINDOW) * Double.BYTES, record.value().temp);
            if (index + 1 >= WINDOW) {
                double sum = 0;
                for (int place = RING; place < SIZE; place += Double.BYTES) sum += device.getDouble(place);
                double smooth = sum / WINDOW;
                boolean hot = device.get(HOT) == 1;
                if (hot ? smooth < 80 : smooth > 90) {
                    device.put(HOT, (byte) (hot ? 0 : 1));
                    Firing firing = new Firing(index, hot ? "resolved" : "firing", record.value().ts, smooth);
                    context().forward(record.withValue(firing));
                }
            }
            devices.put(record.key(), device.array());
            run.processed(context());
        }
    }
}
