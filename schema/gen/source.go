package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
)

// source is what reflection cannot see, by the name of a type.
type source struct {
	docs      map[string]string
	constants map[string][]any
}

func readSource(dir string) (source, error) {
	src := source{docs: map[string]string{}, constants: map[string][]any{}}
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return src, err
		}
		for _, decl := range file.Decls {
			if decl, ok := decl.(*ast.GenDecl); ok {
				src.add(decl)
			}
		}
	}
	return src, err
}

func (src source) add(decl *ast.GenDecl) {
	for _, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			src.docs[spec.Name.Name] = strings.Join(strings.Fields(decl.Doc.Text()), " ")
		case *ast.ValueSpec:
			typ, named := spec.Type.(*ast.Ident)
			if decl.Tok != token.CONST || !named {
				continue
			}
			if literal, ok := spec.Values[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
				value, _ := strconv.Unquote(literal.Value)
				src.constants[typ.Name] = append(src.constants[typ.Name], value)
			}
		}
	}
}
