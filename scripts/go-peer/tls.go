// The TLS settings of the sink and of franz-go.

package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
)

// serving allows only TLS 1.3, whose ciphers Go does not let a program choose. It takes AES-128-GCM from every client
// that prefers AES, so the race asks the sink what was used.
func serving(certificateFile, keyFile string) *tls.Config {
	certificate := must(tls.LoadX509KeyPair(certificateFile, keyFile))
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13}
}

func trusting(caFile string) *tls.Config {
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(must(os.ReadFile(caFile))) {
		log.Fatalf("%s has no certificate", caFile)
	}
	return &tls.Config{RootCAs: authorities}
}

func cipherName(state tls.ConnectionState) string {
	return tls.VersionName(state.Version) + " with " + tls.CipherSuiteName(state.CipherSuite)
}
