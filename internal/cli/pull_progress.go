package cli

import (
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/evenpace/evenpace/internal/models/pull"
)

// showProgress shows a pull's events on w: as bars on a terminal, and as a few
// plain lines anywhere else. Call finish before writing anything more.
func showProgress(w io.Writer) (report func(pull.Event), finish func()) {
	view := &progressView{w: w, terminal: isTerminalFile(w) && os.Getenv("TERM") != "dumb"}
	return view.report, view.finish
}

// progressView follows one file at a time, as a pull does.
type progressView struct {
	w        io.Writer
	terminal bool

	digest string // of the file being shown
	bars   *mpb.Progress
	bar    *mpb.Bar
	last   pull.Event // the latest that was shown
	lastAt time.Time
}

// smallFile is the size below which a file is done before its bar could be read.
const smallFile = 4 << 20

func (v *progressView) report(e pull.Event) {
	if e.Digest != v.digest {
		v.finish()
	}
	switch {
	case e.Status == pull.Success:
	case e.Digest == "":
		fmt.Fprintln(v.w, e.Status)
	case e.Total < smallFile:
	case v.terminal:
		v.drawBar(e)
	default:
		v.printLine(e)
	}
	v.digest = e.Digest
}

func progressLabel(e pull.Event) string {
	if e.File == "" {
		return e.Status
	}
	verb, _, _ := strings.Cut(e.Status, " ")
	return verb + " " + path.Base(e.File)
}

func (v *progressView) drawBar(e pull.Event) {
	switch {
	case v.bar == nil:
		v.bars = mpb.New(mpb.WithOutput(v.w), mpb.WithAutoRefresh())
		v.bar = v.bars.AddBar(e.Total, mpb.BarWidth(30),
			mpb.PrependDecorators(decor.Name(fmt.Sprintf("%-24.40s", progressLabel(e))), decor.Percentage(decor.WC{W: 6})),
			mpb.AppendDecorators(
				decor.Counters(decor.SizeB1000(0), "% .1f / % .1f"),
				decor.OnComplete(decor.EwmaSpeed(decor.SizeB1000(0), "  % .0f  ", 30), ""),
				decor.OnComplete(decor.EwmaETA(decor.ET_STYLE_GO, 30), "")))
		v.bar.SetCurrent(e.Completed)
	case e.Completed > v.last.Completed:
		v.bar.EwmaSetCurrent(e.Completed, time.Since(v.lastAt))
	default: // The file starts again.
		v.bar.SetCurrent(e.Completed)
	}
	v.last = e
	v.lastAt = time.Now()
}

// printLine writes a file's start and end, and a line every ten seconds between.
func (v *progressView) printLine(e pull.Event) {
	midway := e.Digest == v.last.Digest && e.Completed < e.Total
	if e == v.last || midway && time.Since(v.lastAt) < 10*time.Second {
		return
	}
	fmt.Fprintf(v.w, "%s: %d%% of %s\n", progressLabel(e), 100*e.Completed/e.Total, humanize.Bytes(uint64(e.Total)))
	v.last = e
	v.lastAt = time.Now()
}

func (v *progressView) finish() {
	if v.bar != nil {
		v.bar.Abort(false) // It does nothing to a complete bar.
		v.bars.Wait()
		v.bar = nil
	}
}
