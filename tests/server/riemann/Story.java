import com.aphyr.riemann.Proto.Event;
import com.aphyr.riemann.Proto.Msg;
import com.aphyr.riemann.client.IPromise;
import com.aphyr.riemann.client.RiemannClient;
import com.aphyr.riemann.client.ServerError;
import java.util.ArrayList;
import java.util.List;

/** Sends events ahead, queries them, and waits for one to expire. Each line that it prints is JSON. */
public class Story {
  public static void main(String[] arguments) throws Exception {
    RiemannClient client = RiemannClient.tcp("127.0.0.1", Integer.parseInt(arguments[0]));
    client.connect();
    List<IPromise<Msg>> answers = new ArrayList<>();
    for (long n = 1; n <= 500; n++) {
      answers.add(client.event().host("java").service("jobs").state("ok").metric(n).tags("jvm", "batch").ttl(900)
          .attribute("region", "eu").send());
    }
    Event job = client.query("tagged \"jvm\" and host = \"java\"").deref().get(0);
    int acknowledged = 0;
    for (IPromise<Msg> answer : answers) {
      acknowledged += answer.deref().getOk() ? 1 : 0;
    }
    System.out.printf("[%d, %d, \"%s\", \"%s\", \"%s\"]%n", acknowledged, job.getMetricSint64(), job.getState(),
        job.getTags(1), job.getAttributes(0).getValue());
    try {
      client.query("metric >").deref();
    } catch (ServerError error) {
      System.out.printf("\"%s\"%n", error.getMessage());
    }
    client.event().host("java").service("jobs").ttl(1).send().deref();
    while (!client.query("host = \"java\"").deref().isEmpty()) {
      Thread.sleep(100);
    }
    System.out.println("\"expired\"");
    client.close();
  }
}
