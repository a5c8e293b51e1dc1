import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.util.Collector;

/** The fleet plan in the DataStream API. It needs no watermarks, so it has none. Takes its job as JSON. */
public final class Fleet {
    // A device's state is one array: a ring of temperatures, its count of readings, and whether it is hot.
    private static final int WINDOW = 20, COUNT = WINDOW, HOT = WINDOW + 1;

    public static void main(String[] arguments) throws Exception {
        Run.all(arguments[0], run -> run.read(Reading.class, WatermarkStrategy.noWatermarks())
                .keyBy(reading -> reading.device, Types.STRING)
                .flatMap(new Judge()));
    }

    private static final class Judge extends RichFlatMapFunction<Reading, Tuple2<String, String>> {
        private transient ValueState<double[]> state;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("device", double[].class));
        }

        @Override
        public void flatMap(Reading reading, Collector<Tuple2<String, String>> out) throws Exception {
            double[] device = state.value();
            if (device == null) device = new double[HOT + 1];
            long index = (long) device[COUNT]++;
            device[(int) (index % WINDOW)] = reading.temp;
            if (index + 1 >= WINDOW) {
                double sum = 0;
                for (int place = 0; place < WINDOW; place++) sum += device[place];
                double smooth = sum / WINDOW;
                if (device[HOT] == 1 ? smooth < 80 : smooth > 90) {
                    device[HOT] = 1 - device[HOT];
                    out.collect(new Reading.Firing(index, device[HOT] == 1, reading.ts, smooth).of(reading.device));
                }
            }
            state.update(device);
        }
    }
}
