package results

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrNoEvents means that the input is not the file of a profile run.
var ErrNoEvents = errors.New("no profile events in it; expected the file that `evenpace profile --out` writes")

// File is what a results file holds.
type File struct {
	Events []Event
	// Damaged has the numbers of lines that began like an event and could not
	// be read, such as a last line cut short.
	Damaged []int
}

// Write appends an event in a single call, so that a run that is killed loses
// one line at most.
func Write(w io.Writer, event Event) error {
	event.Version = Version
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(event)
}

// ReadFile reads the results file at path.
func ReadFile(path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	file, err := Read(f)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// Read reads events in UTF-8 or UTF-16, passing over the stray lines and
// prefixes that a web page or a terminal leaves around them.
func Read(r io.Reader) (File, error) {
	var file File
	var firstDamage error
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	lines.Buffer(nil, 64<<20)
	lines.Split(scanLines)
	for number := 1; lines.Scan(); number++ {
		start := bytes.IndexByte(lines.Bytes(), '{')
		if start < 0 {
			continue
		}
		line := lines.Bytes()[start:]
		event, err := parse(line)
		switch {
		case event.Kind != "" && event.Version > Version:
			return File{}, fmt.Errorf("line %d is in format %d, and this evenpace reads up to %d: upgrade it", number, event.Version, Version)
		case err != nil && bytes.Contains(line, []byte(`"label"`)):
			file.Damaged = append(file.Damaged, number)
			firstDamage = cmp.Or(firstDamage, err)
		case err == nil:
			event.Line = number
			file.Events = append(file.Events, event)
		}
	}
	if err := lines.Err(); err != nil {
		return File{}, err
	}
	if len(file.Events) == 0 && len(file.Damaged) > 0 {
		return File{}, fmt.Errorf("line %d is damaged (%w), and no other could be read", file.Damaged[0], firstDamage)
	}
	if len(file.Events) == 0 {
		return File{}, ErrNoEvents
	}
	return file, nil
}

// scanLines is bufio.ScanLines, where a carriage return alone ends a line too.
func scanLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

func parse(line []byte) (Event, error) {
	var event Event
	if err := json.NewDecoder(bytes.NewReader(line)).Decode(&event); err != nil {
		return event, err
	}
	named := event.Request != nil && event.Name != ""
	switch event.Kind {
	case Skipped, Passed, Failed:
		return event, nil
	case Started:
		if named {
			return event, nil
		}
	case Finished:
		if named && event.Result != nil {
			return event, nil
		}
	}
	return event, ErrNoEvents
}
