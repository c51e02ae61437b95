use std::io::{IoSlice, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkcs12::Pkcs12;
use openssl::ssl::SslAcceptor;
use openssl::x509::X509Name;
use openssl::x509::extension::SubjectAlternativeName;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::stores::{self, Purpose, StoreError};
use super::*;
use crate::{Error, Transport};

struct Party {
    key: PKey<Private>,
    certificate: X509,
}

impl Party {
    /// Self-signed for an IP address, and valid until that many days from now.
    fn new(ip: &str, days: i64) -> Self {
        let key = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
        let (key, mut name, mut made) =
            (PKey::from_ec_key(key).unwrap(), X509Name::builder().unwrap(), X509::builder().unwrap());
        name.append_entry_by_text("CN", &fastrand::u64(..).to_string()).unwrap();
        let (name, now_s) = (name.build(), std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64);
        made.set_version(2).unwrap();
        made.set_subject_name(&name).unwrap();
        made.set_issuer_name(&name).unwrap();
        made.set_pubkey(&key).unwrap();
        made.set_not_before(&Asn1Time::from_unix(now_s - 30 * 86_400).unwrap()).unwrap();
        made.set_not_after(&Asn1Time::from_unix(now_s + days * 86_400).unwrap()).unwrap();
        let names = SubjectAlternativeName::new().ip(ip).build(&made.x509v3_context(None, None)).unwrap();
        made.append_extension(names).unwrap();
        made.sign(&key, MessageDigest::sha256()).unwrap();
        Self { key, certificate: made.build() }
    }

    fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    fn trusted(&self) -> TlsSettings {
        TlsSettings { trust: vec![Trust::Pem(self.pem())], ..TlsSettings::default() }
    }

    /// Serves one connection: reads that many bytes, and sends them back.
    fn echo(&self, count: usize, client: Option<&Party>) -> (String, JoinHandle<Option<()>>) {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        acceptor.set_private_key(&self.key).unwrap();
        acceptor.set_certificate(&self.certificate).unwrap();
        if let Some(client) = client {
            acceptor.cert_store_mut().add_cert(client.certificate.clone()).unwrap();
            acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let serve = move || {
            let (socket, mut bytes) = (listener.accept().ok()?.0, vec![0; count]);
            // The socket stays open until the client has read the alert.
            let echoed = acceptor
                .build()
                .accept(&socket)
                .ok()
                .and_then(|mut stream| stream.read_exact(&mut bytes).and_then(|()| stream.write_all(&bytes)).ok());
            let _ = (&socket).read_to_end(&mut bytes);
            echoed
        };
        (address, thread::spawn(serve))
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { crate::within(std::time::Duration::from_secs(60), work).await })
}

fn refusal(server: &Party, client: Option<&Party>, settings: &TlsSettings) -> Option<Refusal> {
    let (address, _) = server.echo(1, client);
    let outcome = block_on(async {
        let mut transport = Transport::open(&address, Some(&Tls::new(settings).unwrap())).await?;
        transport.write_all(b"x").await?;
        Ok(transport.read_at_least(&mut Vec::new(), 1).await?)
    });
    outcome.err().map(|error| if let Error::Refused(refusal) = error { refusal } else { panic!("{error}") })
}

#[test]
fn each_fault_of_a_certificate_is_told_apart() {
    let [good, other] = [(); 2].map(|()| Party::new("127.0.0.1", 1));
    let (expired, elsewhere) = (Party::new("127.0.0.1", -1), Party::new("127.0.0.2", 1));
    assert_eq!(refusal(&good, None, &good.trusted()), None);
    assert!(matches!(refusal(&good, None, &other.trusted()), Some(Refusal::Untrusted(_))));
    assert_eq!(refusal(&expired, None, &expired.trusted()), Some(Refusal::Expired));
    assert_eq!(refusal(&elsewhere, None, &elsewhere.trusted()), Some(Refusal::HostName("127.0.0.1".to_owned())));
    assert_eq!(refusal(&elsewhere, None, &TlsSettings { ignores_host_name: true, ..elsewhere.trusted() }), None);
    assert_eq!(refusal(&expired, None, &TlsSettings { trusts_anyone: true, ..other.trusted() }), None);
    assert!(matches!(refusal(&good, Some(&other), &good.trusted()), Some(Refusal::ClientCertificate(_))));
}

fn jks_of(party: &Party, password: &[u8], key_password: &[u8]) -> Vec<u8> {
    let chain = vec![jks::Certificate { cert_type: "X.509".to_owned(), content: party.certificate.to_der().unwrap() }];
    let private_key = party.key.private_key_to_pkcs8().unwrap();
    let entry = jks::PrivateKeyEntry { creation_time: std::time::UNIX_EPOCH, private_key, certificate_chain: chain };
    let (mut store, mut bytes) = (jks::KeyStore::new(), Vec::new());
    store.set_private_key_entry("me", entry, key_password).unwrap();
    store.store(&mut bytes, password).unwrap();
    bytes
}

#[test]
fn a_key_from_any_kind_of_store_is_accepted_by_the_server() {
    let [server, client] = [(); 2].map(|()| Party::new("127.0.0.1", 1));
    let pkcs12 = Pkcs12::builder().pkey(&client.key).cert(&client.certificate).build2("geheimß").unwrap();
    let pem = String::from_utf8(client.key.private_key_to_pem_pkcs8().unwrap()).unwrap() + &client.pem();
    let jks = jks_of(&client, b"geheim\xdf", b"for the key");
    for bytes in [&pkcs12.to_der().unwrap(), pem.replace('\n', "\r\n").as_bytes(), &jks] {
        let found = stores::open(bytes, Purpose::Keys, Some("geheimß"), Some("for the key")).unwrap();
        let identity = Some(Identity { key: found.key, key_password: None, chain: found.certificates });
        assert_eq!(refusal(&server, Some(&client), &TlsSettings { identity, ..server.trusted() }), None);
    }
    let error = |bytes: &[u8], password| stores::open(bytes, Purpose::Keys, Some(password), None).unwrap_err();
    assert_eq!(error(&pkcs12.to_der().unwrap(), "wrong"), StoreError::Password);
    assert_eq!(error(&jks, "wrong!"), StoreError::Password);
    assert_eq!(error(&jks, "geheimß"), StoreError::KeyPassword);
    assert!((0..jks.len()).all(|end| stores::open(&jks[..end], Purpose::Trust, Some("geheimß"), None).is_err()));
    assert_eq!(stores::open(&jks, Purpose::Trust, None, None).unwrap().certificates, client.pem());
}

#[test]
fn pem_whose_line_ends_were_lost_is_put_together_again() {
    let pem = Party::new("127.0.0.1", 1).pem();
    assert_eq!(stores::blocks(&pem.replace('\n', " "), "CERTIFICATE"), pem);
    assert_eq!(stores::blocks(&pem, "PRIVATE KEY"), "");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn slices_of_any_sizes_arrive_whole_through_a_socket_that_is_often_full(
        sizes in prop::collection::vec(prop_oneof![1..40usize, 16_000..17_000usize, 1..400_000usize], 1..30),
    ) {
        let (server, mut rng) = (Party::new("127.0.0.1", 1), fastrand::Rng::with_seed(1));
        let parts: Vec<Vec<u8>> = sizes.iter().map(|size| (0..*size).map(|_| rng.u8(..)).collect()).collect();
        let (whole, mut echoed) = (parts.concat(), Vec::new());
        let (address, served) = server.echo(whole.len(), None);
        block_on(async {
            let mut transport = Transport::open(&address, Some(&Tls::new(&server.trusted()).unwrap())).await?;
            rustix::net::sockopt::set_socket_send_buffer_size(&transport, 70_000).unwrap();
            let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
            let mut left = &mut slices[..];
            while !left.is_empty() {
                let written = transport.write(&mut left.to_vec())?;
                IoSlice::advance_slices(&mut left, written);
                tokio::task::yield_now().await;
            }
            Ok(transport.read_at_least(&mut echoed, whole.len()).await?)
        }).unwrap();
        prop_assert!(echoed == whole);
        prop_assert_eq!(served.join().unwrap(), Some(()));
    }
}
