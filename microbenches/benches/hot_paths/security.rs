//! What security adds to a request: TLS at both ends, and the search through the ACLs.

use std::hint::black_box;

use chronik_broker::rigs::AclRig;
use chronik_client::Security;
use chronik_client::tls::{Tls, TlsSettings};
use criterion::{BenchmarkId, Criterion, Throughput};
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::x509::{X509, X509Name};

use crate::local_node::LocalNode;

/// A key and its own certificate, as PEM.
fn self_signed() -> Result<[String; 2], ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let (mut name, mut certificate) = (X509Name::builder()?, X509::builder()?);
    name.append_entry_by_text("CN", "bench")?;
    let name = name.build();
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    Ok([key.private_key_to_pem_pkcs8()?, certificate.build().to_pem()?].map(|pem| String::from_utf8(pem).unwrap()))
}

/// The requests of the group `node`.
pub(crate) fn tls(criterion: &mut Criterion) {
    let [key, certificate] = self_signed().unwrap();
    let settings = [("ssl.keystore.key", key.as_str()), ("ssl.keystore.certificate.chain", certificate.as_str())];
    let mut client = TlsSettings::default();
    client.trusts_anyone = true;
    client.ignores_host_name = true;
    let tls = Tls::new(&client).unwrap();
    let security = Security { tls: Some(tls), login: None };
    crate::node::produce_and_fetch(criterion, "tls", LocalNode::start(&settings, &security));
}

pub(crate) fn acls(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("acl");
    group.throughput(Throughput::Elements(1));
    for count in [100, 100_000] {
        let rig = std::cell::LazyCell::new(|| AclRig::with_acls(count));
        for (name, user, is_allowed) in [("allowed", "User:user-10", true), ("denied", "User:stranger", false)] {
            group.bench_function(BenchmarkId::new(name, count), |b| {
                let rig = &*rig;
                b.iter(|| assert_eq!(rig.may_write(black_box(user), "topic-0"), is_allowed))
            });
        }
    }
}
