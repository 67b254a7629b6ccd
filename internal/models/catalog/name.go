package catalog

import (
	"regexp"
	"strings"

	"github.com/evenpace/evenpace/internal/infer"
)

// The parts that a name may leave out, and the host that means Hugging Face.
const (
	DefaultHost      = "registry.ollama.ai"
	DefaultNamespace = "library"
	DefaultTag       = "latest"
	HubHost          = "hf.co"
)

// Name is a model's name: [host/][namespace/]model[:tag]. Names that differ
// only in case are the same name.
type Name struct{ Host, Namespace, Model, Tag string }

// No part can start with a dot or hold a separator, so none can be a path.
var (
	hostPattern      = regexp.MustCompile(`^\w[\w.-]*(:\d+)?$`)
	namespacePattern = regexp.MustCompile(`^\w[\w-]*$`)
	partPattern      = regexp.MustCompile(`^\w[\w.-]*$`)
)

const (
	maxHost  = 253
	maxModel = 96 // the longest repository name on Hugging Face; Ollama stops at 80
	maxPart  = 80
)

// ParseName reads a name and fills in the parts that it leaves out. A leading
// "https://" is dropped, so that the address of a model's page is a name.
func ParseName(text string) (Name, error) {
	if text == "" {
		return Name{}, infer.Invalidf("model", "model is required")
	}
	n := Name{Host: DefaultHost, Namespace: DefaultNamespace, Tag: DefaultTag}
	parts := strings.SplitN(strings.TrimPrefix(text, "https://"), "/", 3)
	model, tag, tagged := strings.Cut(parts[len(parts)-1], ":")
	n.Model = model
	if tagged {
		n.Tag = tag
	}
	if len(parts) > 1 {
		n.Namespace = parts[len(parts)-2]
	}
	if len(parts) > 2 {
		n.Host = parts[0]
	}
	switch strings.ToLower(n.Host) {
	case "huggingface.co", HubHost:
		n.Host = HubHost
	case "ollama.com":
		n.Host = DefaultHost
	}
	if !n.valid() {
		return Name{}, infer.Invalidf("model",
			"invalid model name %.200q: a name is [host/][namespace/]model[:tag], made of letters, digits, '_', '-' and '.'", text)
	}
	return n, nil
}

func (n Name) valid() bool {
	fits := func(part string, pattern *regexp.Regexp, most int) bool {
		return len(part) <= most && pattern.MatchString(part)
	}
	return fits(n.Host, hostPattern, maxHost) &&
		fits(n.Namespace, namespacePattern, maxPart) &&
		fits(n.Model, partPattern, maxModel) &&
		fits(n.Tag, partPattern, maxPart)
}

// String is the shortest form of the name that has its tag.
func (n Name) String() string {
	short := n.Model + ":" + n.Tag
	switch {
	case !strings.EqualFold(n.Host, DefaultHost):
		return n.Host + "/" + n.Namespace + "/" + short
	case !strings.EqualFold(n.Namespace, DefaultNamespace):
		return n.Namespace + "/" + short
	}
	return short
}

// key is equal for all spellings of one name.
func (n Name) key() string { return strings.ToLower(n.String()) }
