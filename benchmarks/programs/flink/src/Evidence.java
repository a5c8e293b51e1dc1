import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.file.DataFileWriter;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * The evidence plan as a process function: a five-minute average, a FOR that a quiet key can complete, and an Avro file
 * of the records around each alert. It relies on each key's records being in order. Takes its job as JSON.
 */
public final class Evidence {
    private static final long WINDOW = 300_000, FOR = 60_000;
    private static final double HIGH = 80.000001, LOW = 75.000001;
    private static final int BEFORE = 60, AFTER = 30;
    private static final Schema DUMPED = SchemaBuilder.record("status").fields()
            .requiredLong("_time").requiredLong("_index").optionalDouble("temp").optionalDouble("smooth").endRecord();

    /** A device's latest records, each at its index modulo the length. */
    public static final class Ring {
        public long[] times;
        public double[] temps, smooths;

        static Ring ofLength(int length) {
            Ring ring = new Ring();
            ring.times = new long[length];
            ring.temps = new double[length];
            ring.smooths = new double[length];
            return ring;
        }

        int place(long index) {
            return (int) (index & (times.length - 1)); // The length is a power of two.
        }

        /** Keeps the newest of the records before `end`, as many as fit. */
        Ring resized(int length, long end) {
            Ring ring = ofLength(length);
            for (long index = Math.max(0, end - Math.min(length, times.length)); index < end; index++) {
                ring.times[ring.place(index)] = times[place(index)];
                ring.temps[ring.place(index)] = temps[place(index)];
                ring.smooths[ring.place(index)] = smooths[place(index)];
            }
            return ring;
        }
    }

    public static final class Device {
        // To keep checkpoints small, the ring is longer than this only while the window or a dump needs that.
        private static final int USUAL_LENGTH = 64;

        public Ring ring = Ring.ofLength(USUAL_LENGTH);
        public long count, oldestInWindow, aboveSince, quietAt;
        public double sum;
        public boolean hot, hasTimer, judgedQuiet;
        /** The indexes of the firings whose dumps still wait for records. */
        public long[] dumps = {};

        void add(Reading reading) {
            long oldestNeeded = Math.min(oldestInWindow, (dumps.length > 0 ? dumps[0] : count) - BEFORE);
            int length = Math.max(USUAL_LENGTH, 2 * Integer.highestOneBit((int) (count - oldestNeeded)));
            if (length != ring.times.length) ring = ring.resized(length, count);
            ring.times[ring.place(count)] = reading.ts;
            ring.temps[ring.place(count)] = reading.temp;
            sum += reading.temp;
            count++;
            ring.smooths[ring.place(count - 1)] = average(reading.ts);
            quietAt = reading.ts + FOR;
            judgedQuiet = false;
        }

        double average(long now) {
            while (ring.times[ring.place(oldestInWindow)] <= now - WINDOW) {
                sum -= ring.temps[ring.place(oldestInWindow++)];
            }
            return sum / (count - oldestInWindow);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var watermarks = WatermarkStrategy.<Reading>forMonotonousTimestamps()
                .withTimestampAssigner((reading, arrival) -> reading.ts);
        Run.all(arguments[0], run -> run.read(Reading.class, watermarks)
                .keyBy(reading -> reading.device, Types.STRING)
                .process(new Judge(run.dumps)));
    }

    private static final class Judge extends KeyedProcessFunction<String, Reading, Tuple2<String, String>> {
        private final String folder;
        private transient ValueState<Device> state;
        private transient long newest;

        Judge(String folder) {
            this.folder = folder;
        }

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("device", Device.class));
        }

        @Override
        public void processElement(Reading reading, Context context, Collector<Tuple2<String, String>> out)
                throws Exception {
            newest = Math.max(newest, reading.ts);
            Device device = state.value();
            if (device == null) device = new Device();
            // The watermark may lag, so a record can overtake its key's timer.
            else if (device.quietAt < reading.ts) judgeQuiet(device, reading.device, out);
            device.add(reading);
            judge(device, reading.device, reading.ts, out);
            while (device.dumps.length > 0 && device.dumps[0] + AFTER <= device.count) {
                writeDump(device, reading.device);
            }
            // Only a pending or open alert needs a timer, and one that is set is not moved with each record.
            if (!device.hasTimer && (device.hot || device.aboveSince != 0)) setTimer(device, context);
            state.update(device);
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Tuple2<String, String>> out) throws Exception {
            if (time >= newest) return; // The end of a bounded source fires every timer, due or not.
            Device device = state.value();
            device.hasTimer = false;
            if (device.quietAt <= time) judgeQuiet(device, context.getCurrentKey(), out);
            else if (device.hot || device.aboveSince != 0) setTimer(device, context);
            state.update(device);
        }

        private void setTimer(Device device, Context context) {
            device.hasTimer = true;
            context.timerService().registerEventTimeTimer(device.quietAt);
        }

        private void judgeQuiet(Device device, String key, Collector<Tuple2<String, String>> out) throws IOException {
            if (!device.judgedQuiet && (device.hot || device.aboveSince != 0)) judge(device, key, device.quietAt, out);
            device.judgedQuiet = true;
        }

        private void judge(Device device, String key, long now, Collector<Tuple2<String, String>> out)
                throws IOException {
            double smooth = device.average(now);
            if (smooth <= HIGH) device.aboveSince = 0;
            else if (device.aboveSince == 0) device.aboveSince = now;
            if (device.hot ? smooth < LOW : device.aboveSince != 0 && now - device.aboveSince >= FOR) {
                device.hot = !device.hot;
                out.collect(new Reading.Firing(device.count - 1, device.hot, now, smooth).of(key));
                if (device.hot) {
                    device.dumps = Arrays.copyOf(device.dumps, device.dumps.length + 1);
                    device.dumps[device.dumps.length - 1] = device.count - 1;
                }
            }
        }

        /** A file is named after its firing, so after a crash it would only be written again. */
        private void writeDump(Device device, String key) throws IOException {
            long fired = device.dumps[0];
            device.dumps = Arrays.copyOfRange(device.dumps, 1, device.dumps.length);
            Path path = Files.createDirectories(Path.of(folder, key)).resolve(fired + ".avro");
            try (var file = new DataFileWriter<GenericRecord>(new GenericDatumWriter<>(DUMPED))) {
                file.create(DUMPED, Files.newOutputStream(path));
                GenericRecord record = new GenericData.Record(DUMPED);
                for (long index = Math.max(0, fired - BEFORE); index < fired + AFTER; index++) {
                    int place = device.ring.place(index);
                    record.put(0, 1000 * device.ring.times[place]);
                    record.put(1, index);
                    record.put(2, device.ring.temps[place]);
                    record.put(3, device.ring.smooths[place]);
                    file.append(record);
                }
            }
        }
    }
}
