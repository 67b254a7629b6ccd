package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/evenpace/evenpace/internal/models/catalog"
	"github.com/evenpace/evenpace/internal/serving/promptcache"
)

// savedConversation is a row of `cache --json`.
type savedConversation struct {
	ID     string    `json:"id"`
	Model  string    `json:"model"`
	Kind   string    `json:"kind"`
	Tokens int       `json:"tokens"`
	Size   int64     `json:"size"`
	UsedAt time.Time `json:"used_at"`
}

func newCacheCommand() *cobra.Command {
	var asJSON bool
	list := func(cmd *cobra.Command, _ []string) error { return listConversations(cmd, asJSON) }
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List or clear saved conversations",
		Long: `List or clear saved conversations.

A conversation is saved when it loses its place in memory, so that its next turn
need not read it all again. The files hold its tokens, and so its text. They are
readable only by you. EVENPACE_SAVE_CONVERSATIONS=false turns saving off.`,
		Args: cobra.NoArgs,
		RunE: list,
	}
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(
		&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List saved conversations", Args: cobra.NoArgs, RunE: list},
		&cobra.Command{
			Use:               "clear [MODEL]",
			Short:             "Delete all saved conversations, or one model's",
			Args:              namedArgs(0, 1),
			ValidArgsFunction: completeModels,
			RunE:              func(cmd *cobra.Command, args []string) error { return clearConversations(cmd, args, asJSON) },
		},
	)
	return cmd
}

func openCache(cmd *cobra.Command) (*promptcache.Cache, error) {
	settings, err := loadSettings(cmd)
	if err != nil {
		return nil, err
	}
	return promptcache.Open(promptcache.Dir(settings.Home), promptcache.Limits{})
}

func totalSize(entries []promptcache.Entry) (size int64) {
	for _, entry := range entries {
		size += entry.Bytes
	}
	return size
}

func listConversations(cmd *cobra.Command, asJSON bool) error {
	cache, err := openCache(cmd)
	if err != nil {
		return err
	}
	entries := cache.List()
	saved := []savedConversation{}
	var rows []table.Row
	for _, entry := range entries {
		c := savedConversation{entry.ID, entry.Model, "conversation", entry.Length, entry.Bytes, entry.Used}
		if entry.Shared {
			c.Kind = "system-prompt"
		}
		saved = append(saved, c)
		rows = append(rows, table.Row{c.ID, c.Model, c.Kind, c.Tokens, humanize.Bytes(uint64(c.Size)), humanize.Time(c.UsedAt)})
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), map[string]any{"conversations": saved, "size": totalSize(entries)})
	}
	printTable(cmd.OutOrStdout(), table.Row{"ID", "MODEL", "KIND", "TOKENS", "SIZE", "USED"}, rows)
	fmt.Fprintf(cmd.ErrOrStderr(), "%d saved, %s\n", len(entries), humanize.Bytes(uint64(totalSize(entries))))
	return nil
}

func clearConversations(cmd *cobra.Command, args []string, asJSON bool) error {
	cache, err := openCache(cmd)
	if err != nil {
		return err
	}
	entries := cache.List()
	if len(args) == 0 {
		err = cache.Clear()
	} else {
		var names []string
		names, err = engineNames(cmd, args[0])
		entries = slices.DeleteFunc(entries, func(entry promptcache.Entry) bool { return !slices.Contains(names, strings.ToLower(entry.Model)) })
		for i := 0; i < len(entries) && err == nil; i++ {
			err = cache.Remove(entries[i].ID)
		}
	}
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), map[string]any{"removed": len(entries), "size": totalSize(entries)})
	}
	fmt.Fprintf(cmd.OutOrStdout(), "removed %d, freed %s\n", len(entries), humanize.Bytes(uint64(totalSize(entries))))
	return nil
}

// engineNames lists, in lower case, the names that a model's conversations may be
// saved under: its own, even if it has been removed, and those whose engine it may have shared.
func engineNames(cmd *cobra.Command, text string) ([]string, error) {
	name, err := catalog.ParseName(text)
	if err != nil {
		return nil, err
	}
	models, err := openCatalog(cmd)
	if err != nil {
		return nil, err
	}
	names := []string{strings.ToLower(name.String())}
	model, _ := models.Get(text)
	all, err := models.List()
	for _, other := range all {
		if other.FilesDigest == model.FilesDigest && other.Digest != model.Digest {
			names = append(names, strings.ToLower(other.Name))
		}
	}
	return names, err
}
