package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAnUntrustedCertificateNamesItsFix(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := Call[Status](t.Context(), NewClient(server.URL, "token", nil), http.MethodGet, "/api/status", nil)
	if err == nil || !strings.Contains(err.Error(), "MUSTER_CA") {
		t.Errorf("got %v; want an error that names MUSTER_CA", err)
	}
}
