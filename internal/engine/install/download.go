package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/host/download"
)

// answerTimeout keeps a network that drops requests to GitHub from holding up
// the next source.
const answerTimeout = 30 * time.Second

var errNoAnswer = fmt.Errorf("GitHub did not answer within %s: check the network and HTTPS_PROXY", answerTimeout)

// asset is a file of a release, as GitHub describes it.
type asset struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // "sha256:" and hex
}

func (in *installer) github() download.Origin {
	return download.Origin{Refused: githubRefusal, Say: func(status string) { in.say("%s", status) }}
}

func githubRefusal(response *http.Response, _ []byte) error {
	host := response.Request.URL.Host
	if response.Header.Get("X-Ratelimit-Remaining") == "0" {
		return fmt.Errorf("%s has had too many requests from your address; the limit lifts within an hour", host)
	}
	return fmt.Errorf("%s answered %s", host, response.Status)
}

// lookUp describes the archive that matches a pattern. It asks GitHub's API
// only for one that is not pinned, and only once, since it allows few requests.
func (in *installer) lookUp(ctx context.Context, pattern string) (asset, error) {
	matches := func(a asset) bool {
		matched, _ := path.Match(pattern, a.Name)
		return matched
	}
	if i := slices.IndexFunc(in.pinned, matches); i >= 0 {
		return in.pinned[i], nil
	}
	if in.listed == nil && in.listingErr == nil {
		in.say("looking up llama.cpp %s", Release)
		in.listed, in.listingErr = in.listAssets(ctx)
	}
	if in.listingErr != nil {
		// A pinned variant can still be had.
		return asset{}, &unusableError{fmt.Errorf("cannot look up its checksum: %w", in.listingErr)}
	}
	if i := slices.IndexFunc(in.listed, matches); i >= 0 {
		return in.listed[i], nil
	}
	return asset{}, &unusableError{fmt.Errorf("the release has no %s", pattern)}
}

func (in *installer) listAssets(ctx context.Context) ([]asset, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	data, _, err := in.client.Document(ctx, in.github(), in.listingURL)
	if err != nil {
		return nil, err
	}
	var release struct{ Assets []asset }
	if err := json.Unmarshal(data, &release); err != nil {
		return nil, errors.New("GitHub's answer does not describe a release; a proxy may have answered in its place")
	}
	return release.Assets, nil
}

// download writes an asset to file, and checks it against its digest.
func (in *installer) download(ctx context.Context, a asset, file string) error {
	sum, ok := strings.CutPrefix(a.Digest, "sha256:")
	if !ok || len(sum) != 64 {
		return errors.New("the release publishes no SHA-256 for it")
	}
	os.Remove(file) // It may hold another asset.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(answerTimeout, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	_, err := in.client.Fetch(ctx, in.github(), download.File{
		URL: in.downloadsURL + a.Name, Size: a.Size, Sum: sum, Path: file,
		Progress: func(done int64) {
			if done > 0 {
				silence.Stop()
			}
			in.progress(Progress{Status: "downloading " + a.Name, Done: done, Total: a.Size})
		},
	})
	if errors.Is(err, download.ErrChecksum) {
		return fmt.Errorf("%w (its SHA-256 should be %s)", err, sum)
	}
	return err
}
