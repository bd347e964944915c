package mirror

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	fetched, failures prometheus.Counter
	pending           prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) metrics {
	made := promauto.With(registry)
	return metrics{
		fetched:  made.NewCounter(prometheus.CounterOpts{Name: "tensorfs_mirror_fetched_bytes_total", Help: "Bytes of files from the upstream."}),
		failures: made.NewCounter(prometheus.CounterOpts{Name: "tensorfs_mirror_failures_total", Help: "Lookups, downloads and additions to the store that have failed."}),
		pending:  made.NewGauge(prometheus.GaugeOpts{Name: "tensorfs_mirror_pending", Help: "Downloads and additions to the store that have not ended."}),
	}
}

// report logs a failure, unless the mirror has only been closed.
func (m *Mirror) report(what, name string, err error) {
	if !errors.Is(err, context.Canceled) {
		m.metrics.failures.Inc()
		m.Log.Error(what, "model", name, "error", err)
	}
}
