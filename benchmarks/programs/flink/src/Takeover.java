import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.functions.PatternProcessFunction;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.conditions.IterativeCondition;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import org.apache.flink.util.Collector;

/** The sequence plan as a pattern of Flink's CEP library. Takes its job as JSON. */
public final class Takeover {
    private static final Set<String> KINDS = Set.of("fail", "ok", "password");

    public static final class Login implements Run.Payload {
        public String account, kind, ip;
        public long ts;

        @Override
        public void key(byte[] key) {
            account = new String(key, StandardCharsets.UTF_8);
        }
    }

    public record Match(Login guess, Login login, Login change) {}

    public static void main(String[] arguments) throws Exception {
        var watermarks =
                WatermarkStrategy.<Login>forMonotonousTimestamps().withTimestampAssigner((login, arrival) -> login.ts);
        // Each of Flink's skip strategies would also drop attempts that share no record. Its window leaves out its end.
        Pattern<Login, Login> pattern = Pattern.<Login>begin("guess")
                .where(SimpleCondition.of(login -> login.kind.equals("fail")))
                .followedBy("login")
                .where(new FromTheSameAddress())
                .followedBy("change")
                .where(SimpleCondition.of(login -> login.kind.equals("password")))
                .within(Duration.ofMinutes(1).plusMillis(1));
        Run.all(arguments[0], run -> {
            // CEP stores and sorts every record that it gets, so those that meet no step are dropped first.
            var logins = run.read(Login.class, watermarks).filter(login -> KINDS.contains(login.kind));
            return CEP.pattern(logins.keyBy(login -> login.account, Types.STRING), pattern).process(new Oldest());
        });
    }

    private static final class FromTheSameAddress extends IterativeCondition<Login> {
        @Override
        public boolean filter(Login login, Context<Login> context) throws Exception {
            return login.kind.equals("ok") && login.ip.equals(context.getEventsForPattern("guess").iterator().next().ip);
        }
    }

    /** Of the matches that end with one record it keeps the first, which is the oldest. Times are unique. */
    private static final class Oldest extends PatternProcessFunction<Login, Tuple2<String, String>> {
        private long lastEnd;

        @Override
        public void processMatch(Map<String, List<Login>> steps, Context context, Collector<Tuple2<String, String>> out)
                throws Exception {
            Match match = new Match(steps.get("guess").get(0), steps.get("login").get(0), steps.get("change").get(0));
            if (match.change.ts == lastEnd) return;
            lastEnd = match.change.ts;
            out.collect(Tuple2.of(match.change.account, Run.JSON.writeValueAsString(match)));
        }
    }
}
