//! Programs trust the gate with no set-up.

use cordon_testkit::is_thorough;

use crate::api::{KEY, with_api};

const PYTHON: &str = r#"
import http.client, os, ssl, httpx, requests
headers, strict = {"X-Api-Key": os.environ["KEY"]}, ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
connection = http.client.HTTPSConnection("one.test", context=strict)
for _ in range(2): connection.request("GET", "/", headers=headers); connection.getresponse().read()
requests.get("https://one.test", headers=headers).raise_for_status()
httpx.Client(http2=True).get("https://one.test", headers=headers).raise_for_status()
"#;

const NODE: &str =
    r#"fetch("https://one.test", { headers: { "x-api-key": process.env.KEY } }).then((it) => it.text())"#;

const GO: &str = r#"package main
import ("net/http"; "os")
func main() {
    request, _ := http.NewRequest("GET", "https://one.test", nil)
    request.Header.Set("X-Api-Key", os.Getenv("KEY"))
    if _, err := http.DefaultClient.Do(request); err != nil { panic(err) }
}"#;

const JAVA: &str = r#"import java.net.URI; import java.net.http.*;
class Client { public static void main(String[] words) throws Exception {
    var request = HttpRequest.newBuilder(URI.create("https://one.test")).header("X-Api-Key", System.getenv("KEY"));
    HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
} }"#;

#[test]
fn curl_git_and_python_trust_the_gate() {
    with_api(|api| {
        api.scene.write("client.py", PYTHON);
        let script = r#"env -i curl -sS -H "X-Api-Key: $KEY" https://one.test; /usr/bin/python3 client.py
            git ls-remote https://ada:$KEY@one.test/repository"#;
        api.sh("b", &[], script).run().shows("refs/heads/main");
        let mut expected =
            ["2.0", "1.1", "1.1", "1.1", "2.0"].map(|version| format!("{version} one.test {KEY}")).to_vec();
        expected.extend(["2.0 one.test ".into(), format!("2.0 one.test ada:{KEY}")]);
        assert_eq!(api.requests(7)[..7], expected);
        assert_eq!(api.scene.cordon(["diff", "b", "--json"]).json(), cordon_testkit::json!([]));
    });
}

#[test]
fn slow_clients_trust_the_gate() {
    with_api(|api| {
        for (name, code) in [("client.js", NODE), ("client.go", GO), ("Client.java", JAVA)] {
            api.scene.write(name, code);
        }
        let clients = ["node client.js", "PATH=$PATH:/usr/local/go/bin go run client.go", "java Client.java"];
        let clients = if is_thorough() { &clients[..] } else { &clients[..1] };
        api.sh("b", &["--rm"], &clients.join("\n")).run();
        assert_eq!(api.requests(clients.len()).iter().filter(|request| request.ends_with(KEY)).count(), clients.len());
    });
}
