package catalog

import "slices"

// Shards returns all the files of the weights, in order.
func (m Manifest) Shards() []Layer {
	return slices.DeleteFunc(slices.Clone(m.Layers), func(layer Layer) bool { return layer.kind() != "model" })
}

// Projector returns the vision projector, whose Digest is empty if there is none.
func (m Manifest) Projector() Layer { return m.layer("projector") }

// Size is that of the weights, the projector and the adapters.
func (m Manifest) Size() (size int64) {
	for _, layer := range m.Layers {
		if slices.Contains([]string{"model", "projector", "adapter"}, layer.kind()) {
			size += layer.Size
		}
	}
	return size
}
