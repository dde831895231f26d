import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Prints each address's body. It sends $TOKEN, if that is set. */
public class Fetch {
    public static void main(String[] addresses) throws Exception {
        for (String address : addresses) {
            var request = HttpRequest.newBuilder(URI.create(address));
            if (System.getenv("TOKEN") != null) request.header("Authorization", "Bearer " + System.getenv("TOKEN"));
            System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
