import com.aphyr.riemann.client.RiemannClient;
import com.aphyr.riemann.client.TcpTransport;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;

/** Prints the number of events in the index. It takes a port, a key store and a trust store. */
public class Secured {
  public static void main(String[] arguments) throws Exception {
    System.setProperty("javax.net.ssl.keyStore", arguments[1]);
    System.setProperty("javax.net.ssl.keyStorePassword", "secret");
    System.setProperty("javax.net.ssl.trustStore", arguments[2]);
    TcpTransport transport = new TcpTransport("127.0.0.1", Integer.parseInt(arguments[0]));
    transport.sslContext.set(SSLContext.getDefault());
    RiemannClient client = new RiemannClient(transport);
    try {
      client.connect();
      System.out.println(client.query("true").deref(60, TimeUnit.SECONDS).size());
    } finally {
      client.close();
    }
  }
}
