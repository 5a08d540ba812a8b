//! The certificate authority that a box trusts for its keys' hosts.

use std::net::{Ipv4Addr, Ipv6Addr};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType, Error,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

/// Its private key is never stored, and goes with this value. Its certificates do not expire, since a box may run for
/// years and nothing outside the box trusts them.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Makes an authority that can vouch for no address, and for no name but `hosts` and those beneath them.
    pub fn new<'a>(hosts: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let mut params = CertificateParams::default();
        params.distinguished_name = named("cordon: the authority of one box");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: hosts.into_iter().map(|host| GeneralSubtree::DnsName(host.into())).collect(),
            excluded_subtrees: everywhere
                .map(|it| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(it, 0)))
                .into(),
        });
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.0.der()
    }

    /// Makes a server's certificate and private key. Strict clients, such as Python from 3.13, need each extension.
    pub fn certify(&self, host: &str) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), Error> {
        let (mut params, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
        params.distinguished_name = named("cordon: the gate of one box");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, &self.0)?.into(), PrivatePkcs8KeyDer::from(key.serialize_der()).into()))
    }
}

fn named(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}
