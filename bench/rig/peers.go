package rig

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// The routers that a benchmark can start. A peer is found on PATH by this name.
const (
	Muster     = "muster"
	HAProxy    = "haproxy"
	Nginx      = "nginx"
	SMG        = "smg"
	VLLMRouter = "vllm-router"
)

// Gateways has each gateway in its cache-aware policy, and in its nearest to
// least load, since which does better depends on the work.
var Gateways = []Setup{
	{Name: SMG, Policy: "cache_aware"},
	{Name: SMG, Policy: "least_load"},
	{Name: VLLMRouter, Policy: "cache_aware"},
	{Name: VLLMRouter, Policy: "power_of_two"},
}

// A launch is a command and its configuration file. Both may hold {port},
// {port2}, {tls} and {dir}.
type launch struct {
	command []string
	config  string
}

// each fills in format for every replica's address.
func (s Setup) each(format string) string {
	var text strings.Builder
	for i, address := range s.Replicas {
		text.WriteString(strings.NewReplacer("{i}", fmt.Sprint(i), "{address}", address).Replace(format))
	}
	return text.String()
}

func (s Setup) ifTLS(text string) string {
	if s.TLS {
		return text
	}
	return ""
}

func (s Setup) timeoutSeconds() int { return int(cmp.Or(s.Timeout, 10*time.Minute).Seconds()) }

func (s Setup) haproxy() launch {
	retry := `
  option http-buffer-request
  retry-on all-retryable-errors
  default-server observe layer7 error-limit 3 on-error mark-down`
	if s.Lean {
		retry = ""
	}
	return launch{[]string{HAProxy, "-db", "-f", "{dir}/config"}, fmt.Sprintf(`
global
  maxconn 9000
defaults
  mode http
  option http-no-delay
  timeout connect 5s
  timeout client 10m
  timeout server %ds
listen pool
  bind 127.0.0.1:{port}
  balance leastconn
  http-reuse always
  retries 3
  option redispatch 1
  option httpchk GET /health%s
%s`, s.timeoutSeconds(), retry+s.ifTLS("\n  bind 127.0.0.1:{tls} ssl crt {dir}/tls.pem"), s.each("  server r{i} {address} check inter 1s fastinter 100ms fall 2 rise 1\n"))}
}

// nginx's free edition has no active health checks. It leaves a replica out for
// fail_timeout after a failure, whose default of 10 s would empty a pool that is
// restarted in turn.
func (s Setup) nginx() launch {
	return launch{[]string{Nginx, "-p", "{dir}", "-e", "stderr", "-c", "{dir}/config"}, fmt.Sprintf(`
daemon off; master_process off; pid pid;
events { worker_connections 18000; }
http {
  access_log off; client_max_body_size 64m; client_body_buffer_size 1m; keepalive_requests 100000000;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  upstream pool { least_conn; %s keepalive 256; keepalive_requests 100000000; keepalive_timeout 4s; }
  server {
    listen 127.0.0.1:{port}; %s
    location / {
      proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; proxy_read_timeout %ds;
      proxy_next_upstream error timeout http_500 http_502 http_503 http_504 non_idempotent;
    }
  }
}`, s.each("server {address} fail_timeout=1s; "),
		s.ifTLS("listen 127.0.0.1:{tls} ssl; ssl_protocols TLSv1.3; ssl_certificate {dir}/tls.pem; ssl_certificate_key {dir}/tls.pem;"), s.timeoutSeconds())}
}

func (s Setup) gateway(command string) launch {
	return launch{command: strings.Fields(command + " --host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {port2}" +
		" --log-level error --worker-startup-check-interval 1 --policy " + s.Policy + " --worker-urls" + s.each(" http://{address}"))}
}
