package compat

import (
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// flatten copies the exported names of packages, and every type of this module that they
// lead to, into one package. tensorfs/store's Open becomes "Tensorfs/store.Open".
//
// apidiff looks only into the types of the package that it is given, and compares any other by
// its name. On the real packages it would reject a type that has moved behind an alias, and would
// miss the loss of a method by a type that is behind one.
func flatten(public []*types.Package) *types.Package {
	f := flattener{types.NewPackage("api", "api"), map[*types.Named]*types.Named{}}
	for _, p := range public {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				f.flat.Scope().Insert(f.copyObject(object))
			}
		}
	}
	return f.flat
}

type flattener struct {
	flat   *types.Package
	copies map[*types.Named]*types.Named
}

// flatName begins with a capital only if users can write the name, since apidiff expects to find those again.
func flatName(object types.Object) string {
	name := object.Pkg().Path() + "." + object.Name()
	if !object.Exported() || strings.Contains(object.Pkg().Path()+"/", "/internal/") {
		return name
	}
	return "T" + name[1:]
}

func (f flattener) copyObject(object types.Object) types.Object {
	name, copied := flatName(object), f.copyType(object.Type())
	switch object := object.(type) {
	case *types.Const:
		return types.NewConst(token.NoPos, f.flat, name, copied, object.Val())
	case *types.Var:
		return types.NewVar(token.NoPos, f.flat, name, copied)
	case *types.Func:
		return types.NewFunc(token.NoPos, f.flat, name, copied.(*types.Signature))
	}
	if named, ok := copied.(*types.Named); ok && named.Obj().Name() == name {
		return named.Obj()
	}
	return types.NewTypeName(token.NoPos, f.flat, name, copied) // an alias
}

func (f flattener) copyType(original types.Type) types.Type {
	switch t := types.Unalias(original).(type) {
	case *types.Named:
		return f.copyNamed(t)
	case *types.Pointer:
		return types.NewPointer(f.copyType(t.Elem()))
	case *types.Slice:
		return types.NewSlice(f.copyType(t.Elem()))
	case *types.Array:
		return types.NewArray(f.copyType(t.Elem()), t.Len())
	case *types.Chan:
		return types.NewChan(t.Dir(), f.copyType(t.Elem()))
	case *types.Map:
		return types.NewMap(f.copyType(t.Key()), f.copyType(t.Elem()))
	case *types.Signature:
		return f.copySignature(nil, t)
	case *types.Struct:
		var fields []*types.Var
		var tags []string
		for i := range t.NumFields() {
			field := t.Field(i)
			fields = append(fields, types.NewField(token.NoPos, field.Pkg(), field.Name(), f.copyType(field.Type()), field.Embedded()))
			tags = append(tags, t.Tag(i))
		}
		return types.NewStruct(fields, tags)
	case *types.Interface:
		var methods []*types.Func
		for method := range t.Methods() {
			methods = append(methods, f.copyMethod(nil, method))
		}
		return types.NewInterfaceType(methods, nil)
	default:
		return t
	}
}

// copyNamed leaves generic types, and those of other modules, to be compared by name.
func (f flattener) copyNamed(t *types.Named) types.Type {
	if t.TypeArgs().Len() > 0 {
		arguments := slices.Collect(t.TypeArgs().Types())
		for i, argument := range arguments {
			arguments[i] = f.copyType(argument)
		}
		instance, _ := types.Instantiate(nil, t.Origin(), arguments, false) // only validation can fail
		return instance
	}
	if p := t.Obj().Pkg(); p == nil || !strings.HasPrefix(p.Path(), "tensorfs/") || t.TypeParams().Len() > 0 {
		return t
	}
	if copied, ok := f.copies[t]; ok {
		return copied
	}
	copied := types.NewNamed(types.NewTypeName(token.NoPos, f.flat, flatName(t.Obj()), nil), nil, nil)
	f.copies[t] = copied // before the parts, which may lead back here
	copied.SetUnderlying(f.copyType(t.Underlying()))
	for method := range t.Methods() {
		receiver := types.NewParam(token.NoPos, f.flat, "", f.copyType(method.Signature().Recv().Type()))
		copied.AddMethod(f.copyMethod(receiver, method))
	}
	return copied
}

func (f flattener) copyMethod(receiver *types.Var, method *types.Func) *types.Func {
	return types.NewFunc(token.NoPos, f.flat, method.Name(), f.copySignature(receiver, method.Signature()))
}

func (f flattener) copySignature(receiver *types.Var, s *types.Signature) *types.Signature {
	if s.TypeParams().Len() > 0 {
		return s
	}
	copyTuple := func(tuple *types.Tuple) *types.Tuple {
		var variables []*types.Var
		for variable := range tuple.Variables() {
			variables = append(variables, types.NewParam(token.NoPos, f.flat, "", f.copyType(variable.Type())))
		}
		return types.NewTuple(variables...)
	}
	return types.NewSignatureType(receiver, nil, nil, copyTuple(s.Params()), copyTuple(s.Results()), s.Variadic())
}
