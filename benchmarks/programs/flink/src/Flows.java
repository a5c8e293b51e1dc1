import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The flows plan as tumbling windows with an incremental aggregate. Takes its job as JSON. */
public final class Flows {
    public static final class Flow implements Run.Payload {
        public long ts, bytes;
        public String src, dst;
    }

    /** What goes through the shuffle. Its key is built once, where a key selector would build it on both sides. */
    public static final class Share {
        public String pair;
        public long bytes;

        static Share of(Flow flow) {
            Share share = new Share();
            share.pair = flow.src + "/" + flow.dst;
            share.bytes = flow.bytes;
            return share;
        }
    }

    public record Usage(long window_start, long bytes, long flows) {}

    public static void main(String[] arguments) throws Exception {
        var watermarks =
                WatermarkStrategy.<Flow>forMonotonousTimestamps().withTimestampAssigner((flow, arrival) -> flow.ts);
        Run.all(arguments[0], run -> run.read(Flow.class, watermarks)
                .map(Share::of)
                .keyBy(share -> share.pair, Types.STRING)
                .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
                .aggregate(new Totals(), new Flush()));
    }

    private static final class Totals implements AggregateFunction<Share, long[], long[]> {
        @Override
        public long[] createAccumulator() {
            return new long[2];
        }

        @Override
        public long[] add(Share share, long[] totals) {
            totals[0] += share.bytes;
            totals[1]++;
            return totals;
        }

        @Override
        public long[] getResult(long[] totals) {
            return totals;
        }

        @Override
        public long[] merge(long[] some, long[] others) {
            return new long[] {some[0] + others[0], some[1] + others[1]};
        }
    }

    private static final class Flush implements WindowFunction<long[], Tuple2<String, String>, String, TimeWindow> {
        @Override
        public void apply(String pair, TimeWindow minute, Iterable<long[]> one, Collector<Tuple2<String, String>> out)
                throws Exception {
            long[] totals = one.iterator().next();
            Usage usage = new Usage(minute.getStart(), totals[0], totals[1]);
            out.collect(Tuple2.of(pair, Run.JSON.writeValueAsString(usage)));
        }
    }
}
