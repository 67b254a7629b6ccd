package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/evenpace/evenpace/internal/host/download"
)

// lookUpTimeout keeps a network that drops requests to GitHub from holding up
// the next source.
const lookUpTimeout = 30 * time.Second

// asset is a file of a release, as GitHub describes it.
type asset struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"` // "sha256:" and hex
	URL    string `json:"browser_download_url"`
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

func (in *installer) listAssets(ctx context.Context) ([]asset, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lookUpTimeout, fmt.Errorf("GitHub did not describe it within %s", lookUpTimeout))
	defer cancel()
	data, _, err := in.client.Document(ctx, in.github(), in.release)
	if err != nil {
		return nil, err
	}
	var release struct{ Assets []asset }
	if err := json.Unmarshal(data, &release); err != nil {
		return nil, errors.New("GitHub's answer does not describe a release; a proxy may have answered in its place")
	}
	return release.Assets, nil
}

// download writes an asset to path, and checks it against its published digest.
func (in *installer) download(ctx context.Context, a asset, path string) error {
	sum, ok := strings.CutPrefix(a.Digest, "sha256:")
	if !ok || len(sum) != 64 {
		return errors.New("the release publishes no SHA-256 for it")
	}
	os.Remove(path) // It may hold another asset.
	_, err := in.client.Fetch(ctx, in.github(), download.File{
		URL: a.URL, Size: a.Size, Sum: sum, Path: path,
		Progress: func(done int64) {
			in.progress(Progress{Status: "downloading " + a.Name, Done: done, Total: a.Size})
		},
	})
	if errors.Is(err, download.ErrChecksum) {
		return fmt.Errorf("%w (the release publishes the SHA-256 %s)", err, sum)
	}
	return err
}
