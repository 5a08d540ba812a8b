//! Checking a server's certificate against the host's trust store.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};

/// rustls's verifier, which also lets a server show a certificate that is itself in the store and is marked as an
/// authority's. `openssl req -x509` makes such, and other clients accept them.
#[derive(Debug)]
pub struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(
        roots: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        Ok(Self { usual: WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider).build()?, roots })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            // webpki has checked the certificate's dates by then.
            Err(Error::InvalidCertificate(CertificateError::Other(OtherError(cause))))
                if matches!(cause.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                if !self.roots.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    #[expect(deprecated, reason = "it is the provider that the proxy uses")]
    fn a_certificate_in_the_store_must_still_be_current_and_for_the_name() {
        let made = |last_year| {
            let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
            (params.is_ca, params.not_after) =
                (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
            CertificateDer::from(params.self_signed(&KeyPair::generate().unwrap()).unwrap())
        };
        let [current, expired, unknown] = [3000, 2000, 3000].map(made);
        let verifier =
            Verifier::new(vec![current.clone(), expired.clone()], rustls::crypto::ring::default_provider().into())
                .unwrap();
        let passes = |certificate, name: &str| {
            verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(passes(&current, "a.test"));
        assert!(!passes(&current, "b.test") && !passes(&expired, "a.test") && !passes(&unknown, "a.test"));
    }
}
