package doctor

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

// A saving is one way in which a log changes between the server and the doctor.
type saving func(log string) string

func lines(log string) []string { return strings.Split(strings.TrimSuffix(log, "\n"), "\n") }

func eachLine(change func(i int, line string) string) saving {
	return func(log string) string {
		var out strings.Builder
		for i, line := range lines(log) {
			out.WriteString(change(i, line) + "\n")
		}
		return out.String()
	}
}

func prefixed(prefix string) saving {
	return eachLine(func(_ int, line string) string { return prefix + line })
}

// Other services print some of the same things as model servers.
var neighbours = []string{
	`INFO:     172.18.0.1:4000 - "POST /v1/chat/completions HTTP/1.1" 200 OK`,
	`[GIN] 2026/03/04 - 09:00:00 | 500 |         4m10s |      172.18.0.1 | POST     "/api/chat"`,
	`worker 3: Segmentation fault`,
}

func amongServices(own, other string) saving {
	alone := prefixed(own)
	mixed := eachLine(func(i int, line string) string {
		if i%4 == 3 {
			return own + line + "\n" + other + strings.ReplaceAll(neighbours[i%len(neighbours)], "4m10s", fmt.Sprintf("%dm10s", i))
		}
		return own + line
	})
	return func(log string) string {
		// Where nothing names a server, a neighbour's access lines would be one.
		if strings.Contains(log, "NVSMI") || strings.Contains(log, `"event"`) || strings.HasPrefix(log, "[GIN]") && !strings.Contains(log, "msg=") {
			return alone(log)
		}
		return mixed(log)
	}
}

func encoded(order unicode.Endianness, mark unicode.BOMPolicy) saving {
	return func(log string) string {
		out, _ := unicode.UTF16(order, mark).NewEncoder().String(log)
		return out
	}
}

// wrapped breaks lines as a console does: after a space if it may, or anywhere.
func wrapped(width int, atSpaces bool) saving {
	return eachLine(func(_ int, line string) string {
		var out strings.Builder
		rest := []rune(line)
		for len(rest) > width {
			cut := width
			for i := width; atSpaces && i > 0; i-- {
				if rest[i-1] == ' ' {
					cut = i
					break
				}
			}
			out.WriteString(string(rest[:cut]) + "\n")
			rest = rest[cut:]
		}
		return out.String() + string(rest)
	})
}

func replaced(pattern, with string) saving {
	re := regexp.MustCompile(pattern)
	return func(log string) string { return re.ReplaceAllString(log, with) }
}

var (
	crlf = replaced("\n", "\r\n")

	wrappers = map[string]saving{
		"journalctl":     amongServices("Mar 04 09:00:00 box server[812]: ", "Mar 04 09:00:00 box webui[77]: "),
		"journalctl iso": prefixed("2026-03-04T09:00:00+01:00 box server[812]: "),
		"compose":        amongServices("server-1  | ", "web-ui-1  | "),
		"compose colour": amongServices("\x1b[36mserver-1  |\x1b[0m ", "\x1b[33mweb-ui-1  |\x1b[0m "),
		"kubectl":        amongServices("[pod/server-0/main] 2026-03-04T09:00:00.123456789Z ", "[pod/web-0/main] "),
		"docker desktop": prefixed("2026-03-04 09:00:00 "),
		"CRI":            prefixed("2026-03-04T09:00:00.1Z stderr F "),
		"json-file": eachLine(func(_ int, line string) string {
			text, _ := json.Marshal(line + "\n")
			return fmt.Sprintf(`{"log":%s,"stream":"stderr","time":"2026-03-04T09:00:00.1Z"}`, text)
		}),
		"colours": replaced(`(INFO|\b200\b|POST|eval time)`, "\x1b[97;42m$1\x1b[0m"),
	}
	pastings = map[string]saving{
		"quoted": prefixed("> > "),
		"fenced in prose": func(log string) string {
			return "It gets slow after 10 minutes!\n\n```shell\n" + log + "```\nAny idea?\n"
		},
		"table":         eachLine(func(_ int, line string) string { return "| " + line + " | |" }),
		"squeezed":      replaced(" +", " "),
		"double-spaced": replaced("\n", "\n\n"),
	}
	encodings = map[string]saving{
		"CRLF":      crlf,
		"BOM":       func(log string) string { return "\uFEFF" + log },
		"UTF-16":    func(log string) string { return encoded(unicode.LittleEndian, unicode.UseBOM)(crlf(log)) },
		"UTF-16 BE": encoded(unicode.BigEndian, unicode.UseBOM),
		"code page": replaced("µ", "┬╡"),
		"gzip": func(log string) string {
			var out bytes.Buffer
			w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
			_, _ = w.Write([]byte(log))
			_ = w.Close()
			return out.String()
		},
	}
	others = map[string]saving{
		"zstd":                func(log string) string { return string(zstd.EncodeTo(nil, []byte(log))) },
		"CR":                  replaced("\n", "\r"),
		"no-break spaces":     replaced("  ", " \u00a0"),
		"escaped table":       func(log string) string { return pastings["table"](strings.ReplaceAll(log, "|", `\|`)) },
		"newlines lost":       replaced("\n", " "),
		"compose in one line": func(log string) string { return strings.ReplaceAll(prefixed("server | ")(log), "\n", " ") },
		"console":             wrapped(80, false),
		"PowerShell": func(log string) string {
			first, rest, _ := strings.Cut(log, "\n")
			log = "server : " + first + "\nAt line:1 char:1\n    + FullyQualifiedErrorId : NativeCommandError\n \n" + rest
			return encodings["UTF-16"](wrapped(119, true)(log))
		},
		"all twice": func(log string) string { return log + "\n" + log },
		"a part twice": func(log string) string {
			all := lines(log)
			from := len(all) / 3
			to := len(all) * 2 / 3
			return strings.Join(slices.Concat(all[:to], all[from:]), "\n")
		},
		"newest first": func(log string) string {
			all := lines(log)
			slices.Reverse(all)
			return prefixedByTime(all)
		},
	}
)

// prefixedByTime stamps lines as "journalctl -r" does, the latest first.
func prefixedByTime(all []string) string {
	var out strings.Builder
	for i, line := range all {
		at := 80000 - i
		fmt.Fprintf(&out, "Mar 04 %02d:%02d:%02d box server[812]: %s\n", at/3600, at/60%60, at%60, line)
	}
	return out.String()
}

// gist is a report without the line numbers, which wrappers move.
func gist(r Result) []string {
	all := []string{fmt.Sprint(r.Verdict, " ", r.Requests)}
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.Code, " ", f.Severity, " ", f.Confidence, " ", f.SecondsLost, " ", f.Summary))
	}
	return all
}

func checkSavings(t *testing.T, log string, savings map[string]saving) {
	t.Helper()
	want := gist(diagnoseText(t, log))
	for name, save := range savings {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, gist(diagnoseText(t, save(log)))); diff != "" {
				t.Errorf("clean (-) and saved (+):\n%s", diff)
			}
		})
	}
}

func allSavings() map[string]saving {
	all := map[string]saving{}
	for _, some := range []map[string]saving{wrappers, pastings, encodings, others} {
		maps.Copy(all, some)
	}
	return all
}

func TestSavingChangesNoFinding(t *testing.T) {
	for i, s := range stories() {
		t.Run(s.name, func(t *testing.T) {
			savings := allSavings()
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for range 5 {
				name := ""
				steps := []saving{}
				for _, layer := range []map[string]saving{wrappers, pastings, encodings} {
					pick := slices.Sorted(maps.Keys(layer))[random.IntN(len(layer))]
					name = name + pick + ";"
					steps = append(steps, layer[pick])
				}
				savings[name] = func(log string) string { return steps[2](steps[1](steps[0](log))) }
			}
			checkSavings(t, s.log(1), savings)
		})
	}
}

func TestSavingChangesNoFindingOfPublishedLogs(t *testing.T) {
	for name := range published {
		t.Run(name, func(t *testing.T) {
			log := strings.TrimPrefix(strings.ReplaceAll(publishedLog(t, name), "\r", ""), "\uFEFF")
			if strings.Contains(log, "\x00") {
				log, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().String(publishedLog(t, name))
				log = strings.ReplaceAll(log, "\r", "")
			}
			const enough = 100_000 // bytes, to keep the test quick
			if len(log) > enough {
				log = log[:strings.LastIndexByte(log[:enough], '\n')+1]
			}
			checkSavings(t, log, allSavings())
		})
	}
}
