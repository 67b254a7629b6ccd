package admin

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/evenpace/evenpace/internal/testkit"
)

var screenshots = flag.String("screenshots", "", "a folder to keep pictures of the dashboard in")

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Program(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.StartTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium refuses to run as root otherwise
	}
	ctx, stopClock := context.WithTimeout(context.Background(), 2*time.Minute)
	ctx, stopProcess := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stopProcess(); stopClock() })
	return browser{t, ctx}
}

func run[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

func (b browser) expect(condition string) {
	b.t.Helper()
	if !run(b, chromedp.Evaluate[bool]("Boolean("+condition+")")) {
		b.t.Errorf("not true: %s", condition)
	}
}

// inEveryLook checks the page in both themes, on a desktop and on a phone.
func (b browser) inEveryLook(page string) {
	b.t.Helper()
	for _, theme := range []string{"light", "dark"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			b.t.Fatal(err)
		}
		b.expect(fmt.Sprintf(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128 == %t`, theme == "dark"))
		for _, width := range []int64{360, 1200} {
			run(b, chromedp.EmulateViewport(width, 700))
			b.expect(fmt.Sprintf("document.documentElement.scrollWidth <= %d", width))
			if *screenshots != "" {
				path := filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", page, theme, width))
				if err := os.WriteFile(path, run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
					b.t.Fatal(err)
				}
			}
		}
	}
	b.expect(`performance.getEntriesByType("resource").every(r => r.name == location.href)`)
}

func TestDashboardInABrowser(t *testing.T) {
	b, r := newBrowser(t), newRig(t, t.TempDir())
	run(b, chromedp.Navigate(r.URL+"/ui"))
	b.expect(fmt.Sprintf(`document.querySelector("#welcome").innerText.includes("%s/v1")`, r.URL))
	b.inEveryLook("empty")

	r.fill()
	run(b, chromedp.WaitVisible(chromedp.CSS("#findings"))) // without being reloaded
	b.expect(`document.querySelectorAll("#requests a").length == 20`)
	b.expect(`document.querySelector("#models").innerText.includes("Q4_K_M<b>")`)
	b.expect(`document.querySelector("#models").innerText.includes("80%")`)
	b.expect(`document.querySelectorAll(".plot circle").length == 60 && document.querySelector(".plot .mark")`)
	b.expect(`document.querySelector(".rows rect.green").getBoundingClientRect().width > 500`)
	b.inEveryLook("busy")

	run(b, chromedp.Navigate(run(b, chromedp.Evaluate[string](`document.querySelector("#requests a").href`))))
	b.expect(`document.querySelector("#summary").innerText.startsWith("1,480 tokens were read again")`)
	b.inEveryLook("request")

	run(b, chromedp.Navigate(r.URL+"/ui/"))
	r.Close()
	run(b, chromedp.WaitVisible(chromedp.CSS("#offline")))
	b.expect(`document.querySelector("#requests")`)
}
