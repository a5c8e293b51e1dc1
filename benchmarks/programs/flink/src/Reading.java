import com.fasterxml.jackson.core.JsonProcessingException;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.java.tuple.Tuple2;

/** The fields of a fleet's message that the plans read. */
public final class Reading implements Run.Payload {
    public String device;
    public long ts;
    public double temp;

    public record Firing(long index, String status, long ts, double smooth) {
        Firing(long index, boolean hot, long ts, double smooth) {
            this(index, hot ? "firing" : "resolved", ts, smooth);
        }

        Tuple2<String, String> of(String device) throws JsonProcessingException {
            return Tuple2.of(device, Run.JSON.writeValueAsString(this));
        }
    }

    @Override
    public void key(byte[] key) {
        device = new String(key, StandardCharsets.UTF_8);
    }
}
