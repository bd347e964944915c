package hub

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics have no names of models as labels, so their number stays fixed.
type metrics struct {
	http.Handler
	registry       *prometheus.Registry
	requests       *prometheus.CounterVec
	active         prometheus.Gauge
	sent, failures prometheus.Counter
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	m := &metrics{
		Handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		registry: registry,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "tensorfs_http_requests_total", Help: "Requests answered, by status."}, []string{"code"}),
		active:   prometheus.NewGauge(prometheus.GaugeOpts{Name: "tensorfs_http_requests_in_flight", Help: "Requests being answered."}),
		sent:     prometheus.NewCounter(prometheus.CounterOpts{Name: "tensorfs_http_sent_bytes_total", Help: "Bytes of response bodies."}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{Name: "tensorfs_http_read_failures_total", Help: "Requests for which the store could not be read."}),
	}
	registry.MustRegister(m.requests, m.active, m.sent, m.failures, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}
