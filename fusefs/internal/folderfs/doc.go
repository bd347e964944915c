// Package folderfs is the nodefs.Tree of an adopted folder.
//
// The kernel checks every permission, against the modes and ACLs that the
// folder shows. Where it may, it also reads and writes plain files by itself.
package folderfs
