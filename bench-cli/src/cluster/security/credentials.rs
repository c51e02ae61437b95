//! The certificates and the password of a local cluster.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, KeyUsage, SubjectAlternativeName, SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509NameBuilder};
use uuid::Uuid;

pub(super) const AUTHORITY_FILE: &str = "ca.pem";
pub(super) const SERVER_FILE: &str = "server.pem";
pub(super) const NODE_AUTHORITY_FILE: &str = "node-ca.pem";
pub(super) const NODE_FILE: &str = "node.pem";
const PASSWORD_FILE: &str = "password";
pub(super) const NODE_NAME: &str = "node";
const VALID_DAYS: u32 = 3650;

/// As the text of their files. The authorities' keys are not kept, so nothing else can be signed with them.
#[derive(PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(super) authority: String,
    /// A key and its certificate, which nodes show to clients.
    server: String,
    /// Nodes have an authority of their own, which signs nothing that a client gets.
    node_authority: String,
    node: String,
    pub(super) password: String,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

type Signed = (PKey<Private>, X509);

/// For this machine's loopback addresses. Without an `issuer`, it is an authority.
fn issue(common_name: &str, issuer: Option<&Signed>) -> Result<Signed, ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let (mut name, mut serial, mut builder) = (X509NameBuilder::new()?, BigNum::new()?, X509::builder()?);
    name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
    serial.rand(120, MsbOption::ONE, false)?;
    let (name, issuers_certificate) = (name.build(), issuer.map(|(_, certificate)| &**certificate));
    builder.set_version(2)?;
    builder.set_serial_number(&*serial.to_asn1_integer()?)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(issuers_certificate.map_or(&name, |certificate| certificate.subject_name()))?;
    builder.set_pubkey(&key)?;
    // A clock that is set back a little must not make it invalid.
    builder.set_not_before(&*Asn1Time::from_unix(jiff::Timestamp::now().as_second() - 86_400)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(VALID_DAYS)?)?;
    let context = builder.x509v3_context(issuers_certificate, None);
    let own_id = SubjectKeyIdentifier::new().build(&context)?;
    let extensions = match issuer {
        None => [BasicConstraints::new().critical().ca().build()?, KeyUsage::new().critical().key_cert_sign().build()?],
        Some(_) => [
            SubjectAlternativeName::new().ip("127.0.0.1").ip("::1").dns("localhost").build(&context)?,
            AuthorityKeyIdentifier::new().keyid(true).build(&context)?,
        ],
    };
    extensions.into_iter().chain([own_id]).try_for_each(|extension| builder.append_extension(extension))?;
    builder.sign(issuer.map_or(&key, |(key, _)| key), MessageDigest::sha256())?;
    Ok((key, builder.build()))
}

/// An authority's certificate, and a key with the one certificate that it has signed.
fn authority_and_holder(name: &str) -> io::Result<(String, String)> {
    let authority = issue(&format!("chronik-bench {name} authority"), None)?;
    let (key, certificate) = issue(name, Some(&authority))?;
    let text = |pem: Vec<u8>| String::from_utf8(pem).map_err(io::Error::other);
    Ok((text(authority.1.to_pem()?)?, text([key.private_key_to_pem_pkcs8()?, certificate.to_pem()?].concat())?))
}

/// Only its owner may read it.
pub(super) fn write_private(path: &Path, text: &[u8]) -> io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(text)
}

impl Credentials {
    pub(super) fn generate() -> io::Result<Self> {
        let ((authority, server), (node_authority, node)) =
            (authority_and_holder("server")?, authority_and_holder(NODE_NAME)?);
        Ok(Self { authority, server, node_authority, node, password: Uuid::new_v4().simple().to_string() })
    }

    /// `None` unless a `save` has finished there.
    pub(super) fn load(folder: &Path) -> io::Result<Option<Self>> {
        let read = |name| fs::read_to_string(folder.join(name));
        if !folder.join(PASSWORD_FILE).exists() {
            return Ok(None);
        }
        Ok(Some(Self {
            authority: read(AUTHORITY_FILE)?,
            server: read(SERVER_FILE)?,
            node_authority: read(NODE_AUTHORITY_FILE)?,
            node: read(NODE_FILE)?,
            password: read(PASSWORD_FILE)?.trim().to_owned(),
        }))
    }

    /// Leaves those alone that are there already.
    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        if folder.join(PASSWORD_FILE).exists() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let files = [
            (AUTHORITY_FILE, &self.authority),
            (SERVER_FILE, &self.server),
            (NODE_AUTHORITY_FILE, &self.node_authority),
            (NODE_FILE, &self.node),
            (PASSWORD_FILE, &self.password),
        ];
        files.into_iter().try_for_each(|(name, text)| write_private(&folder.join(name), text.as_bytes()))
    }
}
