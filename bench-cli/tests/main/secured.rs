//! TLS in front of a real broker, and token commands. `scripts/interop` has the logins, against Apache Kafka.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::pin::Pin;
use std::thread;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::harness::{Desk, Running, eventually, free_port, is_running, number, warns, with_each_driver};
use crate::stand_in::StandIn;

const TLS: &str = "-X security.protocol=SSL -X ssl.truststore.location=ca.pem";

/// Ends TLS for `target`, with a certificate that it leaves in `ca.pem`.
fn tls_in_front_of(desk: &Desk, target: String) -> SocketAddr {
    let key = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
    let (key, mut name, mut made) =
        (PKey::from_ec_key(key).unwrap(), X509Name::builder().unwrap(), X509::builder().unwrap());
    name.append_entry_by_text("CN", "front").unwrap();
    let name = name.build();
    made.set_version(2).and(made.set_subject_name(&name)).and(made.set_issuer_name(&name)).unwrap();
    made.set_not_before(&Asn1Time::from_unix(0).unwrap())
        .and(made.set_not_after(&Asn1Time::days_from_now(1).unwrap()))
        .unwrap();
    let names = SubjectAlternativeName::new().ip("127.0.0.1").build(&made.x509v3_context(None, None)).unwrap();
    made.append_extension(names).and(made.set_pubkey(&key)).and(made.sign(&key, MessageDigest::sha256())).unwrap();
    let (certificate, mut acceptor) =
        (made.build(), SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap());
    fs::write(desk.path("ca.pem"), certificate.to_pem().unwrap()).unwrap();
    acceptor.set_private_key(&key).and(acceptor.set_certificate(&certificate)).unwrap();

    let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((client, _)) = listener.accept().await {
            client.set_nodelay(true).unwrap();
            let mut client = tokio_openssl::SslStream::new(Ssl::new(acceptor.context()).unwrap(), client).unwrap();
            let target = target.clone();
            tokio::spawn(async move {
                Pin::new(&mut client).accept().await.ok()?;
                let mut server = TcpStream::connect(target).await.ok()?;
                server.set_nodelay(true).ok()?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
            });
        }
    };
    thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    address
}

/// A node, the address of TLS in front of it, and its own.
fn broker_behind_tls(desk: &Desk) -> (Running, SocketAddr, String) {
    let own = format!("127.0.0.1:{}", free_port());
    let front = tls_in_front_of(desk, own.clone());
    (desk.broker(&format!("--listeners {own} --broker-config advertised.listeners={front}")).0, front, own)
}

with_each_driver!(every_size_of_message_comes_back_through_tls, a_listener_of_another_kind_is_named);

fn every_size_of_message_comes_back_through_tls(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front, _) = broker_behind_tls(&desk);
    let sizes = "--size-distribution 100=20,16KiB=4,900KiB=1 -X socket.send.buffer.bytes=65536";
    let result = desk.measure(&format!("-b {front} {TLS} -m round-trip --validate -n 500 -c 200 {sizes}"));
    assert_eq!([&result["total_messages"], &result["integrity"]["acknowledged"]], [500, 500]);
    assert_eq!(result["control_plane"]["elections"], 0);
    assert_eq!(result["target"]["settings"]["min.insync.replicas"], "1");
}

fn a_listener_of_another_kind_is_named(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front, own) = broker_behind_tls(&desk);
    let plain = "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN -X sasl.username=u -X sasl.password=p";
    for (flags, cause) in [
        (format!("-b {front}"), "expects TLS"),
        (format!("-b {own} {TLS}"), "does not speak TLS"),
        (format!("-b {front} -X security.protocol=SSL"), "not trusted"),
        (format!("-b localhost:{} {TLS}", front.port()), "host name localhost"),
        (format!("-b {own} {plain}"), "takes no SASL login"),
    ] {
        desk.start_run(&flags).ends_with(3).says(&[cause]);
    }
}

#[test]
fn quorum_takes_client_settings_before_and_after_its_verb() {
    let desk = Desk::new();
    let (_broker, front, _) = broker_behind_tls(&desk);
    let file = format!("bootstrap.servers={front}\nsecurity.protocol=SSL\nssl.truststore.location=ca.pem\n");
    fs::write(desk.path("f"), file).unwrap();
    for line in ["quorum describe --client-config f".to_owned(), format!("quorum {TLS} -b {front} describe")] {
        assert!(desk.start(&line).ends_with(0).stdout.starts_with("Node 1 leads"));
    }
}

#[test]
fn metrics_are_read_over_https_with_a_login() {
    let (desk, exporter) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let front = tls_in_front_of(&desk, exporter.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for (mut stream, term) in exporter.incoming().flatten().zip(0..) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            // `me:hunter2`
            let is_known = head.iter().any(|line| line == "authorization: Basic bWU6aHVudGVyMg==");
            let (status, body) =
                (if is_known { 200 } else { 401 }, format!("kafka_server_raftmetrics_current_epoch {term}\n"));
            let _ = write!(stream, "HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    fs::write(desk.path("header"), "\u{feff}# The exporter\r\nAuthorization:  Basic bWU6aHVudGVyMg== \r\n").unwrap();
    let (broker, trust) =
        (StandIn::start(Default::default()), "-X security.protocol=PLAINTEXT -X ssl.ca.location=ca.pem");
    for (flags, cause) in [
        (format!("https://{front} --metrics-header header {trust}"), None),
        (format!("https://me:hunter2@{front}/metrics {trust}"), None),
        (format!("https://me:hunter22@{front} {trust}"), Some("401")),
        (format!("https://{front} --metrics-header header"), Some("not trusted")),
    ] {
        let ended = desk
            .start_run(&format!("-v -b {} -d 1 --rate-limit 10 --metrics-url {flags}", broker.address))
            .ends_with(0);
        let result = ended.result();
        match cause {
            None => assert!(number(&result, "control_plane/elections") >= 1.0),
            Some(cause) => assert!(warns(&result, "metrics_unused") && result["warnings"].to_string().contains(cause)),
        }
        let shown = format!("{result}{}{}", ended.stdout, ended.stderr);
        assert!(!shown.contains("hunter2") && !shown.contains("bWU6"), "{shown}");
    }
}

fn with_token_script(desk: &Desk, script: &str) -> Running {
    fs::write(desk.path("token.sh"), script).unwrap();
    let flags = format!("-v -b 127.0.0.1:{} -X security.protocol=SASL_PLAINTEXT", free_port());
    desk.start_with(&flags, |command| {
        command.args(["--token-command", "sh token.sh --secret hunter2"]);
    })
}

#[test]
fn a_token_command_that_gives_no_token_is_exit_3_and_shows_nothing() {
    for (script, cause) in [
        ("echo $2; echo $2 >&2; exit 4", "failed (exit status: 4)"),
        ("true", "gave no token"),
        ("echo $2; echo soon", "no number of seconds"),
        ("yes $2", "limit of 1 MiB"),
    ] {
        let ended = with_token_script(&Desk::new(), script).ends_with(3).says(&["the token command `sh`", cause]);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
}

#[test]
fn a_token_command_that_hangs_is_ended_with_its_children() {
    for is_signalled in [false, true] {
        let desk = Desk::new();
        let running = with_token_script(&desk, "sleep 600 & echo $! > pid; wait");
        let pid = eventually("the child's id", || fs::read_to_string(desk.path("pid")).ok()?.trim().parse().ok());
        match is_signalled {
            true => running.stops_on(Signal::INT, 130),
            false => running.ends_with(3).says(&["the token command `sh` gave no token within"]),
        };
        eventually("the child to end", || (!is_running(pid)).then_some(()));
    }
}

#[test]
fn a_job_gets_its_token_command_from_the_secret() {
    let flags = "kubernetes --shards 2 --image i -b a:1 -X security.protocol=SASL_SSL";
    let start = |command: &mut std::process::Command| {
        command.args(["--token-command", "login -p hunter2"]);
    };
    let ended = Desk::new().start_with(flags, start).ends_with(0).says(&["--from-literal=token-command="]);
    assert!(ended.stdout.contains("--token-command=$(TOKEN_COMMAND)") && ended.stdout.contains("key: token-command"));
    assert!(!(ended.stdout + &ended.stderr).contains("hunter2"));
}
