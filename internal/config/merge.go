package config

import (
	"slices"

	"github.com/goccy/go-yaml/ast"
)

// orderMerges puts what has least weight first, since the decoder lets the last
// value of a key win. In YAML a mapping's own keys win, and then the first merged.
func orderMerges(root ast.Node) {
	for _, node := range ast.Filter(ast.MappingType, root) {
		pairs := node.(*ast.MappingNode).Values
		i := slices.IndexFunc(pairs, func(pair *ast.MappingValueNode) bool { return pair.Key.IsMergeKey() })
		if i < 0 {
			continue
		}
		pairs[0], pairs[i] = pairs[i], pairs[0]
		if list, ok := pairs[0].Value.(*ast.SequenceNode); ok {
			slices.Reverse(list.Values)
		}
	}
}

// circularAlias returns an alias inside the very anchor that it names, or nil.
// The decoder reports one without its line, or not at all.
func circularAlias(root ast.Node) ast.Node {
	for _, node := range ast.Filter(ast.AnchorType, root) {
		anchor := node.(*ast.AnchorNode)
		for _, alias := range ast.Filter(ast.AliasType, anchor) {
			if alias.(*ast.AliasNode).Value.GetToken().Value == anchor.Name.GetToken().Value {
				return alias
			}
		}
	}
	return nil
}
