package pull

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/evenpace/evenpace/internal/host/download"
	"github.com/evenpace/evenpace/internal/infer"
)

// repository is the main branch of a model on Hugging Face, at one commit.
type repository struct {
	id     string // owner/name
	origin download.Origin
	files  []file // sorted by path
}

func (r repository) file(path string) (file, bool) {
	i := slices.IndexFunc(r.files, func(f file) bool { return f.path == path })
	if i < 0 {
		return file{}, false
	}
	return r.files[i], true
}

// openRepository lists a repository. Where the hub is out of reach, a copy in
// its cache stands in.
func (j *job) openRepository(ctx context.Context, id string) (repository, error) {
	if j.hub.err != nil {
		return repository{}, infer.Errorf(infer.Invalid, "%v", j.hub.err)
	}
	r := repository{id: id, origin: download.Origin{
		Say:     j.say,
		Header:  http.Header{},
		Refused: func(response *http.Response, body []byte) error { return j.hub.refusal(id, response, body) },
	}}
	if j.hub.token != "" {
		r.origin.Header.Set("Authorization", "Bearer "+j.hub.token)
	}
	err := unavailablef(infer.NotFound, "HF_HUB_OFFLINE is set, and the Hugging Face cache does not have %s: unset it to download", id)
	if !j.hub.offline {
		r.files, err = j.listOnHub(ctx, r)
	}
	outOfReach := errors.Is(err, ErrUnavailable) && infer.AsError(err).Kind == infer.Internal
	if j.hub.offline || outOfReach {
		r.files = j.hub.listInCache(id)
		if len(r.files) > 0 {
			j.say("using the copy in the Hugging Face cache")
			err = nil
		}
	}
	slices.SortFunc(r.files, func(a, b file) int { return cmp.Compare(a.path, b.path) })
	return r, err
}

var (
	checksumPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	nextPagePattern = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next`)
)

func (j *job) listOnHub(ctx context.Context, r repository) ([]file, error) {
	endpoint, err := url.Parse(j.hub.endpoint)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	notHub := fmt.Errorf("%s does not answer as Hugging Face does: check HF_ENDPOINT, and any proxy or sign-in page", endpoint.Host)
	api := j.hub.endpoint + "/api/models/" + r.id
	data, _, err := j.document(ctx, r.origin, api+"/revision/main")
	if err != nil {
		return nil, err
	}
	var revision struct{ ID, SHA string }
	if json.Unmarshal(data, &revision) != nil || !checksumPattern.MatchString(revision.SHA) {
		return nil, notHub
	}
	id := r.id
	if strings.EqualFold(id, revision.ID) {
		id = revision.ID // The cache's folders have the hub's own case.
	}

	const maxPages = 100
	var files []file
	page := api + "/tree/" + revision.SHA + "?recursive=true"
	for range maxPages {
		data, header, err := j.document(ctx, r.origin, page)
		if err != nil {
			return nil, err
		}
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             struct{ OID string }
		}
		if json.Unmarshal(data, &entries) != nil {
			return nil, notHub
		}
		for _, e := range entries {
			f := file{path: e.Path, size: e.Size, sum: cmp.Or(e.LFS.OID, e.OID)}
			if e.Type != "file" || !filepath.IsLocal(f.path) || f.size < 0 {
				continue
			}
			if strings.HasPrefix(f.sum, "*") { // as the hub masks it for a gated model
				return nil, j.hub.gated(r.id)
			}
			if !checksumPattern.MatchString(f.sum) {
				return nil, notHub
			}
			f.url = j.hub.endpoint + (&url.URL{Path: "/" + r.id + "/resolve/" + revision.SHA + "/" + f.path}).EscapedPath()
			for _, dir := range j.hub.cached(id) {
				f.copies = append(f.copies, filepath.Join(dir, "blobs", f.sum), filepath.Join(dir, "snapshots", revision.SHA, f.path))
			}
			files = append(files, f)
		}
		next := nextPagePattern.FindStringSubmatch(header.Get("Link"))
		if next == nil {
			return files, nil
		}
		// Only the cursor is taken: a mirror's links lead to the hub itself.
		_, query, _ := strings.Cut(next[1], "?")
		page = api + "/tree/" + revision.SHA + "?" + query
	}
	return nil, fmt.Errorf("%s has too many files to be a model", r.id)
}

// listInCache lists the files of a repository that other programs downloaded.
func (h hubSettings) listInCache(id string) (files []file) {
	for _, dir := range h.cached(id) {
		ref, _ := os.ReadFile(filepath.Join(dir, "refs", "main"))
		commit := strings.TrimSpace(string(ref))
		if !checksumPattern.MatchString(commit) {
			continue
		}
		files = listFolder(filepath.Join(dir, "snapshots", commit))
		for i, f := range files {
			if target, err := os.Readlink(f.copies[0]); err == nil && checksumPattern.MatchString(filepath.Base(target)) {
				files[i].sum = filepath.Base(target)
			}
		}
		if len(files) > 0 {
			break
		}
	}
	return files
}

// listFolder lists a model's folder and those directly in it, by path.
func listFolder(dir string) (files []file) {
	for _, pattern := range []string{"*", "*/*"} {
		paths, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, path := range paths {
			local := filepath.Join(dir, path)
			if size := sizeOf(local); size >= 0 && !strings.HasPrefix(path, ".") {
				files = append(files, file{path: path, size: size, copies: []string{local}})
			}
		}
	}
	return files
}

func (h hubSettings) refusal(id string, response *http.Response, body []byte) error {
	status := response.StatusCode
	code := response.Header.Get("X-Error-Code")
	switch {
	case code == "GatedRepo":
		return h.gated(id)
	case code == "EntryNotFound" || code == "RevisionNotFound":
		return unavailablef(infer.NotFound, "hf.co/%s has no main branch, or lacks a file that it lists: try again later", id)
	case status == http.StatusUnauthorized && code == "" && h.token != "":
		return unavailablef(infer.Invalid, "Hugging Face rejects the token: set HF_TOKEN to a valid one, or remove it")
	case status == http.StatusNotFound || status == http.StatusUnauthorized:
		return unavailablef(infer.NotFound,
			"model 'hf.co/%s' not found on Hugging Face: check its name; a private one needs HF_TOKEN set to a token that can read it%s",
			id, h.withheldNote())
	}
	reason := cmp.Or(response.Header.Get("X-Error-Message"), strings.TrimSpace(string(body)))
	return unavailablef(infer.Internal, "%s refuses %s with %s: %.200q", response.Request.URL.Host, id, response.Status, reason)
}

func (h hubSettings) gated(id string) error {
	next := "then set HF_TOKEN to a token of that account"
	if h.token != "" {
		next = "signed in as the owner of your token, which must be allowed to read gated repositories"
	}
	return unavailablef(infer.Invalid, "hf.co/%s is gated: accept its terms at https://huggingface.co/%s, %s%s", id, id, next, h.withheldNote())
}
