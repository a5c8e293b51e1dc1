import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.util.Collector;

/** The join plan as an interval join. Takes its job as JSON. */
public final class Join {
    private static final Duration WITHIN = Duration.ofSeconds(30);

    public static final class Order implements Run.Payload {
        public String id, customer;
        public long ts, amount;

        @Override
        public void key(byte[] key) {
            id = new String(key, UTF_8);
        }
    }

    public static final class Payment implements Run.Payload {
        public String order_id;
        public long ts, paid;
    }

    public record Shortfall(String customer, long owed) {}

    public static void main(String[] arguments) throws Exception {
        var ofOrders = WatermarkStrategy.<Order>forMonotonousTimestamps().withTimestampAssigner((order, at) -> order.ts);
        var ofPayments =
                WatermarkStrategy.<Payment>forMonotonousTimestamps().withTimestampAssigner((payment, at) -> payment.ts);
        Run.all(arguments[0], run -> run.read(Order.class, ofOrders)
                .keyBy(order -> order.id, Types.STRING)
                .intervalJoin(run.read("other_topic", Payment.class, ofPayments)
                        .keyBy(payment -> payment.order_id, Types.STRING))
                .between(WITHIN.negated(), WITHIN)
                .process(new FallsShort()));
    }

    private static final class FallsShort extends ProcessJoinFunction<Order, Payment, Tuple2<String, String>> {
        @Override
        public void processElement(Order order, Payment payment, Context context, Collector<Tuple2<String, String>> out)
                throws Exception {
            if (payment.paid >= order.amount) return;
            Shortfall shortfall = new Shortfall(order.customer, order.amount - payment.paid);
            out.collect(Tuple2.of(order.id, Run.JSON.writeValueAsString(shortfall)));
        }
    }
}
