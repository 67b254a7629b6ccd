package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/evenpace/evenpace/internal/infer"
	"github.com/evenpace/evenpace/internal/observe/diagnose"
)

// gauges reads the present state at each scrape, so it is never stale.
type gauges Config

// Describe says nothing, which makes this an unchecked collector.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	s := scrape{out}
	models := g.Status()
	s.server(models)
	for _, model := range models {
		s.model(model)
	}
	for _, p := range g.Paces() {
		if !p.Learning && p.Slowdown > 0 {
			s.gauge("evenpace_model_pace_ratio", "Speed of the latest requests against normal: 0.5 is half speed.", 1/p.Slowdown, "model", p.Model)
		}
	}
	s.findings(g.Findings())
	lost, err := g.Ledger()
	s.gauge("evenpace_ledger_writable", "0 while the ledger's file cannot be written.", oneIf(err == nil))
	s.send(prometheus.CounterValue, "evenpace_ledger_lost_total", "Requests and events that never reached the ledger's file.", float64(lost))
}

type scrape struct{ out chan<- prometheus.Metric }

// server reports the three figures that Kubernetes' inference gateway routes
// by. It expects one series of each, also when nothing is loaded.
func (s scrape) server(models []infer.ModelStatus) {
	var waiting, running int
	var fullest float64
	for _, m := range models {
		waiting += m.Waiting
		running += m.Running
		if m.KVTokens > 0 {
			fullest = max(fullest, min(1, float64(m.KVUsed)/float64(m.KVTokens)))
		}
	}
	s.gauge("evenpace_requests_waiting", "Requests in the queue, for all models.", float64(waiting))
	s.gauge("evenpace_requests_running", "Requests being served, for all models.", float64(running))
	s.gauge("evenpace_kv_cache_usage_ratio", "Share of the fullest KV pool that running requests hold or have reserved.", fullest)
}

func (s scrape) model(m infer.ModelStatus) {
	gauge := func(name, help string, value float64, labels ...string) {
		s.gauge(name, help, value, append(labels, "model", m.Name)...)
	}
	for _, state := range []infer.State{infer.Cold, infer.Loading, infer.Ready, infer.Standby, infer.Resuming, infer.Failed} {
		gauge("evenpace_model_state", "1 for the state that the model is in.", oneIf(m.State == state), "state", string(state))
	}
	gauge("evenpace_model_stalled", "1 while there is work and tokens are overdue.", oneIf(m.Stalled))
	gauge("evenpace_model_requests_waiting", "Requests in the model's queue.", float64(m.Waiting))
	gauge("evenpace_model_requests_running", "Requests that the model is serving.", float64(m.Running))
	gauge("evenpace_model_kv_tokens", "Size of the KV pool.", float64(m.KVTokens))
	gauge("evenpace_model_kv_used_tokens", "What running requests hold or have reserved of the KV pool.", float64(m.KVUsed))
	gauge("evenpace_model_ram_bytes", "RAM counted against the model.", float64(m.RAMBytes))
	gauge("evenpace_model_vram_bytes", "GPU memory counted against the model.", float64(m.VRAMBytes))
}

func (s scrape) findings(findings []diagnose.Finding) {
	counts := map[[3]string]float64{}
	for _, f := range findings {
		counts[[3]string{string(f.Code), string(f.Severity), f.Model}]++
	}
	for key, n := range counts {
		s.gauge("evenpace_findings", "The watchdog's current findings.", n, "code", key[0], "severity", key[1], "model", key[2])
	}
}

func (s scrape) gauge(name, help string, value float64, labels ...string) {
	s.send(prometheus.GaugeValue, name, help, value, labels...)
}

// send takes labels as pairs of a name and a value.
func (s scrape) send(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	pairs := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		pairs[labels[i]] = validLabel(labels[i+1])
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, pairs), kind, value)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
