package redistest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// StartTLS starts a server that speaks only TLS, under a new self-signed
// certificate. [Server.Client] trusts it.
func StartTLS(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, nil)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, "making a key", err)
	s.launchTLS(key, "0", args)
	return s
}

// StartTLSWithRSA is like [StartTLS], but the certificate has an RSA-2048 key, which
// makes a handshake more expensive for the server. The server also accepts connections
// without TLS at [Server.Announced], so that a replica needs no certificate.
func StartTLSWithRSA(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, nil)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, "making a key", err)
	s.peerPort = reservePort(t)
	s.Announced = net.JoinHostPort(loopback, s.peerPort)
	s.launchTLS(key, s.peerPort, args)
	return s
}

// launchTLS starts the server with a self-signed certificate for key. The server accepts
// connections without TLS on plainPort, unless plainPort is "0".
func (s *Server) launchTLS(key crypto.Signer, plainPort string, args []string) {
	t := s.t
	t.Helper()
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, "encoding the key", err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, "making a certificate", err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})

	s.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback}
	s.TLS.RootCAs.AppendCertsFromPEM(cert)
	s.CAFile = s.writeFile("cert.pem", cert)
	keyFile := s.writeFile("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	s.args = append([]string{
		"--port", plainPort, "--tls-port", s.port, "--tls-auth-clients", "no",
		"--tls-cert-file", s.CAFile, "--tls-key-file", keyFile,
	}, args...)
	s.launch()
}

// writeFile writes a file in the server's directory and returns its path.
func (s *Server) writeFile(name string, data []byte) string {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	check(s.t, "writing "+name, os.WriteFile(path, data, 0o600))
	return path
}
