package runner

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/evenpace/evenpace/internal/infer"
)

// tokensPerImage is a guess, for where the engine cannot tell.
const tokensPerImage = 1024

// tokenizeRendered fills in a prompt's tokens from its text. An image gets as
// many stand-ins as it takes in the engine, made from its bytes, so that prompts
// with images are compared, saved and restored like any others.
func (r *Runner) tokenizeRendered(ctx context.Context, p *rendered) (err error) {
	pieces, images := r.splitAtImages(p)
	p.tokens, err = r.tokenizePrompt(ctx, pieces[0])
	if err != nil || len(images) == 0 {
		return err
	}
	if len(pieces) <= len(images) {
		return infer.Invalidf("images", "the model's chat template left out an image; send images in a user's message")
	}
	p.hasImages = true
	p.extraTokens = 0
	for i, image := range images {
		standIns := r.imageStandIns(ctx, image.Data)
		if len(standIns) == 0 {
			p.extraTokens += min(tokensPerImage, r.info.Window/8)
		}
		after, err := r.tokenize(ctx, pieces[i+1], false)
		if err != nil {
			return err
		}
		p.tokens = slices.Concat(p.tokens, standIns, after)
	}
	return nil
}

// splitAtImages returns a prompt's images, and the text around them.
func (r *Runner) splitAtImages(p *rendered) (pieces []string, images []infer.Image) {
	if p.raw() {
		from := 0
		for _, image := range p.job.Images {
			pieces = append(pieces, p.text[from:image.At])
			from = image.At
		}
		return append(pieces, p.text[from:]), p.job.Images
	}
	for _, message := range p.job.Request.Messages {
		images = append(images, message.Images...)
	}
	return strings.SplitN(p.text, r.info.ImageMarker, len(images)+1), images
}

// imageStandIns returns negative ids, which no token has. It returns none where
// the engine cannot count the image. If that is damaged, the real call says so.
func (r *Runner) imageStandIns(ctx context.Context, image []byte) []int32 {
	const remembered = 256
	hash := xxh3.Hash(image)
	r.mu.Lock()
	count, known := r.imageTokens[hash]
	r.mu.Unlock()
	if !known {
		var err error
		count, err = lookup(ctx, r, len(image), func(ctx context.Context) (int, error) { return r.slotted.ImageTokens(ctx, image) })
		if err != nil || count <= 0 {
			return nil
		}
		r.mu.Lock()
		if len(r.imageTokens) >= remembered {
			clear(r.imageTokens)
		}
		r.imageTokens[hash] = count
		r.mu.Unlock()
	}
	return slices.Repeat([]int32{int32(hash) | math.MinInt32}, count)
}

func isStandIn(token int32) bool { return token < 0 }

// imagesEnd is where the last image ends in tokens, or zero.
func imagesEnd(tokens []int32) int {
	for i, token := range slices.Backward(tokens) {
		if isStandIn(token) {
			return i + 1
		}
	}
	return 0
}

// textUpTo returns the text and images of a prompt's first n tokens, among which are all its images.
func (r *Runner) textUpTo(ctx context.Context, p *rendered, n int) (string, []infer.Image, error) {
	text, images := r.withoutMarkers(p, "")
	rest, err := r.detokenize(ctx, p.tokens[n:])
	end := max(len(text)-len(rest), images[len(images)-1].At)
	return text[:characterEnd(text, end)], images, err
}

// withoutMarkers returns a prompt's text after a prefix, and its images with their places in that.
func (r *Runner) withoutMarkers(p *rendered, prefix string) (text string, placed []infer.Image) {
	pieces, images := r.splitAtImages(p)
	text = prefix + pieces[0]
	for i, piece := range pieces[1:] {
		placed = append(placed, infer.Image{Data: images[i].Data, At: len(text)})
		text += piece
	}
	return text, placed
}

// prependContext puts the text of Ollama's "context" before a prompt, which then goes to the engine raw.
func (r *Runner) prependContext(ctx context.Context, p *rendered) error {
	req := p.job.Request
	earlier, err := r.detokenize(ctx, req.Context)
	p.text, p.job.Images = r.withoutMarkers(p, earlier)
	req.Completion = &infer.Completion{Text: p.text}
	return err
}
